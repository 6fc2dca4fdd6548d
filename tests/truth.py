"""Independent truths, and the statistics that compare draws with them."""

import json
import math
from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from scipy import integrate

from pyro_manifold import Circle, Euclidean, Sphere, Torus

F64 = torch.float64
Z_LIMIT = 4
DATA = Path(__file__).parents[2] / "shared" / "data"


def tensor(values):
    return torch.tensor(values, dtype=F64)


def unit(*values, length=None):
    vector = tensor([*values, *[0.0] * ((length or len(values)) - len(values))])
    return vector / vector.norm()


def random_unit(*shape):
    return torch.nn.functional.normalize(torch.randn(shape, dtype=F64), dim=-1)


def reference_rows(family, manifold):
    lines = (Path(__file__).parent / "reference" / "log_densities.jsonl").read_text().splitlines()
    rows = map(json.loads, lines)
    return [row for row in rows if (row["family"], row["manifold"][0]) == (family, manifold)]


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} has no licence to ship; put it in ../shared/data to run this test")
    return DATA / name


def z_scores(estimates, exact):
    """How many standard errors the mean over the first axis is from ``exact``."""
    error = estimates.std(0) / math.sqrt(len(estimates))
    return (estimates.mean(0) - exact).abs() / (error + 1e-10)  # some estimators have no variance


@mpmath.workdps(50)
def vmf_moments(d, kappa):
    """log ∫ exp(κ (cos θ − 1)), and the mean and variance of 1 − cos θ, from mpmath.

    These are integrals, since mpmath's Bessel function does not converge for large d and κ.
    """
    d, kappa = mpmath.mpf(d), mpmath.mpf(kappa)
    root = mpmath.hypot(d - 2, 2 * kappa)
    mode = mpmath.acos(2 * kappa / (d - 2 + root)) if root else mpmath.mpf(0)
    width = 1 / mpmath.sqrt(kappa + d)
    cuts = sorted({min(max(mode + k * width, 0), mpmath.pi) for k in range(-18, 19, 3)})

    def log_weight(t):
        return -kappa * (1 - mpmath.cos(t)) + ((d - 2) * mpmath.log(mpmath.sin(t)) if d > 2 else 0)

    peak = log_weight(mode)
    mass, first, second = (
        mpmath.quad(
            lambda t, k=k: ((1 - mpmath.cos(t)) / width**2) ** k * mpmath.exp(log_weight(t) - peak),
            cuts,
            method="gauss-legendre",
            maxdegree=3,
        )
        * width ** (2 * k)
        for k in range(3)
    )
    log_area = mpmath.log(2 * mpmath.pi ** ((d - 1) / 2) / mpmath.gamma((d - 1) / 2))
    mean = first / mass
    return float(log_area + peak + mpmath.log(mass)), float(mean), float(second / mass - mean**2)


def log_sinhc(x):
    """log(2 sinh(x) / x): the vMF log normaliser on S², up to a constant."""
    return x + torch.log1p(-torch.exp(-2 * x)) - x.log()


def vmf_angle_cdf(d, kappa):
    """The CDF of the angle to the mean direction, by Simpson's rule on a fine grid."""
    angles = np.linspace(
        0, min(math.pi, (math.sqrt(d) + 10) * 1.6 / math.sqrt(kappa + 1e-9)), 40001
    )
    sines = np.sin(angles).clip(1e-300)
    log_weight = (d - 2) * np.log(sines) - 2 * kappa * np.sin(angles / 2) ** 2
    weight = np.exp(log_weight - log_weight.max())
    cumulative = np.cumsum(integrate.simpson([weight[:-2:2], weight[1::2], weight[2::2]], axis=0))
    return lambda x: np.interp(x, angles[::2], np.append(0, cumulative / cumulative[-1]))


def _rule(low, high, count):
    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(count))
    return low + (nodes + 1) * (high - low) / 2, weights * (high - low) / 2


def _product(*rules):
    nodes, weights = (torch.cartesian_prod(*parts) for parts in zip(*rules, strict=True))
    return nodes.reshape(-1, len(rules)), weights.reshape(-1, len(rules)).prod(-1)


def _sphere_grid(sphere):
    if sphere.dim == 1:
        angle, weights = _rule(-math.pi, math.pi, 200)
        return torch.stack([angle.cos(), angle.sin()], -1), weights
    # Above dimension 2 this serves functions of the first two coordinates only.
    n = sphere.dim
    nodes, weights = _product(_rule(0, math.pi, 120), _rule(-math.pi * (n == 2), math.pi, 120))
    a, b = nodes.unbind(-1)
    points = torch.stack([a.cos(), a.sin() * b.cos(), a.sin() * b.sin()], -1)
    rest = 1 if n == 2 else 2 * math.pi ** ((n - 1) / 2) / math.gamma((n - 1) / 2)
    weights = weights * a.sin() ** (n - 1) * b.sin() ** (n - 2) * rest
    return torch.nn.functional.pad(points, (0, n - 2)), weights


GRIDS = {
    Sphere: _sphere_grid,
    Circle: lambda _: _rule(-math.pi, math.pi, 400),
    Torus: lambda torus: _product(*[_rule(-math.pi, math.pi, 100)] * torus.dim),
    Euclidean: lambda space: _product(*[_rule(-12, 12, 150)] * space.dim),
}


def grid(manifold):
    """Points and volumes for integrating over a manifold, made without its own methods."""
    return GRIDS[type(manifold)](manifold)
