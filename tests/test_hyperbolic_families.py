"""The hyperbolic von Mises law on the circle, and the hyperboloid law."""

import math

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.distributions import VonMises, kl_divergence
from torch.testing import assert_close

from pyro_manifold import (
    Hyperbolic,
    HyperbolicVonMises,
    HyperbolicVonMisesFisher,
    from_half_space,
    to_half_space,
)

from .cases import both_dtypes
from .grids import grid
from .truth import F64, Z_LIMIT, random_points, reference_rows, tensor, unit, z_scores

H2 = Hyperbolic(2)


def assert_row(score, row):
    tolerance = {"abs": 1e-8, "rel": 0} if score.dtype == F64 else {"abs": 1e-4, "rel": 2e-7}
    assert score.item() == pytest.approx(row["log_density"], **tolerance)


@both_dtypes
@pytest.mark.parametrize("row", reference_rows("HyperbolicVonMises", "Circle"), ids=str)
def test_circle_reference_rows(row, dtype):
    assert_row(
        HyperbolicVonMises(torch.zeros((), dtype=dtype), **row["params"]).log_prob(row["at"]), row
    )


@given(
    radius=st.floats(0, 30) | st.floats(0, 1e-3),
    power=st.floats(0, 3) | st.floats(3, 200) | st.sampled_from([0.5, 1.0]),
)
@mpmath.workdps(60)
def test_the_circle_normaliser_is_a_legendre_function(radius, power):
    legendre = mpmath.hyp2f1(power, 0.5, 1, -mpmath.expm1(2 * mpmath.mpf(radius)))  # P e^(−νr)
    peak = HyperbolicVonMises(tensor(1.0), radius, power).log_prob(1.0)
    assert peak.item() == pytest.approx(-float(mpmath.log(2 * mpmath.pi * legendre)), abs=1e-9)


def test_the_von_mises_limit():
    angles = torch.linspace(-3, 3, 7, dtype=F64)
    exact = 4 * angles.cos() - torch.special.i0(tensor(4.0)).log() - math.log(2 * math.pi)
    assert_close(HyperbolicVonMises(tensor(0.0), 1e-12, 4e12).log_prob(angles), exact)


@pytest.mark.parametrize("radius", [0.0, 0.3, 6.0, 25.0])
def test_draws_and_gradients_of_the_wrapped_cauchy_law(radius):
    """There tan(θ/2) is exp(−r) times a Cauchy variable."""
    radii = torch.full((20_000,), radius, dtype=F64, requires_grad=True)
    angles = HyperbolicVonMises(0.0, radii, 1.0).rsample()
    cauchy = (angles.detach() / 2).tan() * math.exp(radius)
    assert (
        stats.kstest(cauchy, "cauchy").pvalue > 1e-4 > stats.kstest(1.15 * cauchy, "cauchy").pvalue
    )
    assert_close(torch.autograd.grad(angles.sum(), radii)[0], -angles.sin(), atol=1e-9, rtol=1e-5)


def test_exits_of_a_drifting_brownian_motion():
    """In the half-plane, dx = y dW and d log y = (ν − ½) dt + dB, until it leaves the circle."""
    radius, power, step = 0.8, 2.0, 4e-4
    x, y, exits = torch.zeros(12_000, dtype=F64), torch.ones(12_000, dtype=F64), []
    while len(x):
        across, up = math.sqrt(step) * torch.randn(2, len(x), dtype=F64)
        x, y = x + y * across, y * (up + (power - 0.5) * step).exp()
        out = (x**2 + y**2 + 1) / (2 * y) >= math.cosh(radius - 0.5826 * math.sqrt(step))
        exits.append(torch.stack([x[out], y[out]], -1))  # the shift allows for missed crossings
        x, y = x[~out], y[~out]
    points = from_half_space(torch.cat(exits))

    def p_value(law):
        drawn = law.exit_point(law.sample((100_000,)))
        sides = (torch.atan2(each[:, 2], -each[:, 1]).abs() for each in (points, drawn))
        return stats.ks_2samp(*sides).pvalue

    law = HyperbolicVonMises(tensor(math.pi), radius, power)
    assert p_value(law) > 1e-4 > p_value(HyperbolicVonMises(tensor(math.pi), radius, 1.15 * power))
    assert_close(to_half_space(law.exit_point(math.pi)), tensor([0, math.exp(radius)]))


@pytest.mark.parametrize(("radius", "power"), [(0.8, 2.0), (5.0, 0.6), (12.0, 3.0)])
def test_circle_fit(radius, power):
    truth = HyperbolicVonMises(tensor(3.1), radius, power)
    angles, weights = truth.sample((2, 5000)), torch.rand(5000, dtype=F64)
    for known in (None, radius):
        law = HyperbolicVonMises.fit(angles, weights, radius=known)
        leaves = [p.clone().requires_grad_() for p in (law.loc, law.radius, law.concentration)]
        likelihood = HyperbolicVonMises(*leaves).log_prob(angles.T).T @ weights / weights.sum()
        slopes = torch.autograd.grad(likelihood.sum(), leaves)
        assert slopes[0].abs().max() < 1e-7 * math.exp(radius)
        assert all(slope.abs().max() < 1e-7 for slope in slopes[1 + bool(known) :])
        assert_close(law.radius, torch.full((2,), radius, dtype=F64), atol=0.3, rtol=0)
        assert_close(law.concentration, torch.full((2,), power, dtype=F64), atol=0, rtol=0.3)


def test_circle_fit_at_its_limits():
    angles = 1 + 0.5 * torch.linspace(-1, 1, 101)  # tails lighter than any member's
    law = HyperbolicVonMises.fit(angles)
    assert law.radius < 1e-6
    limit = VonMises(law.loc, law.radius * law.concentration)
    assert_close(law.log_prob(angles), limit.log_prob(angles), atol=1e-4, rtol=0)
    with pytest.raises(ValueError, match="identical"):
        HyperbolicVonMises.fit([0.5, 0.5])
    with pytest.raises(ValueError, match="collapses onto one angle"):
        HyperbolicVonMises.fit([0.5] * 8 + [1.0, 3.0])
    with pytest.raises(ValueError, match="radius is 31"):
        HyperbolicVonMises(0.0, 31.0, 1.0)


@both_dtypes
@pytest.mark.parametrize("row", reference_rows("HyperbolicVonMisesFisher", "Hyperbolic"), ids=str)
def test_hyperboloid_reference_rows(row, dtype):
    dim, r = row["manifold"][1], row["at"]
    law = HyperbolicVonMisesFisher(unit(1, length=dim + 1).to(dtype), **row["params"])
    assert_row(law.log_prob([math.cosh(r), math.sinh(r)] + [0] * (dim - 1)), row)


@given(dim=st.integers(1, 12) | st.sampled_from([100, 1001]), exponent=st.floats(-15, 10))
@mpmath.workdps(40)
def test_the_hyperboloid_normaliser_is_a_bessel_function(dim, exponent):
    kappa, order = mpmath.mpf(10**exponent), mpmath.mpf(dim - 1) / 2
    bessel, above = (mpmath.besselk(order + k, kappa, maxprec=20_000) for k in (0, 1))
    exact = mpmath.log(2 * bessel) + order * mpmath.log(2 * mpmath.pi / kappa) + kappa
    law = HyperbolicVonMisesFisher(unit(1, length=dim + 1), float(kappa))
    assert law.log_prob(law.loc).item() == pytest.approx(-float(exact), abs=1e-9, rel=1e-13)
    assert law.first_moment[0].item() == pytest.approx(float(above / bessel), rel=1e-9)


@pytest.mark.parametrize("kappa", [1e-6, 0.05, 2.0, 1e9])
def test_hyperboloid_draws_and_gradients_in_the_plane(kappa):
    """There κ (cosh d − 1) is a standard exponential variable."""
    kappas = torch.full((20_000,), kappa, dtype=F64, requires_grad=True)
    draws = HyperbolicVonMisesFisher([1.0, 0.0, 0.0], kappas).rsample()
    excess = kappa * draws[:, 1:].square().sum(-1) / (1 + draws[:, 0])
    assert stats.kstest(excess.detach(), "expon").pvalue > 1e-4
    assert stats.kstest(1.1 * excess.detach(), "expon").pvalue < 1e-4
    assert_close(
        torch.autograd.grad(excess.sum(), kappas)[0] * kappa, -excess, atol=1e-7, rtol=1e-6
    )


@pytest.mark.parametrize(("dim", "kappa"), [(1, 0.01), (3, 0.3), (12, 5.0), (200, 1e4), (200, 1.0)])
def test_hyperboloid_draws_in_any_dimension(dim, kappa):
    law = HyperbolicVonMisesFisher(unit(1, length=dim + 1), kappa)
    exact = float(mpmath.besselk((dim + 1) / 2, kappa) / mpmath.besselk((dim - 1) / 2, kappa)) - 1
    excess = law.sample((20_000,))[:, 0] - 1
    assert z_scores(excess, exact) < Z_LIMIT < z_scores(excess, exact * (1 + 0.15 / dim**0.5))


def test_hyperboloid_divergence():
    p, q = (
        HyperbolicVonMisesFisher(H2.project(tensor(loc)), kappa)
        for loc, kappa in [([0, 0.3, 0], 2.0), ([0, -1, 1], 0.7)]
    )
    points, volumes = grid(H2)
    exact = (p.log_prob(points).exp() * (p.log_prob(points) - q.log_prob(points))) @ volumes
    assert_close(kl_divergence(p, q), exact)
    tight, tighter = (HyperbolicVonMisesFisher(p.loc.float(), kappa) for kappa in (1e8, 2e8))
    assert kl_divergence(tight, tighter).item() == pytest.approx(1 - math.log(2), rel=1e-6)


@pytest.mark.parametrize("kappa", [0.01, 3.0, 1e6])
def test_hyperboloid_fit(kappa):
    points = HyperbolicVonMisesFisher(random_points(Hyperbolic(3)), kappa).sample((2, 3000))
    weights = torch.rand(3000, dtype=F64)
    law = HyperbolicVonMisesFisher.fit(points.numpy(), weights)
    assert_close(law.first_moment, weights @ points / weights.sum(), atol=0, rtol=1e-9)
    assert_close(law.concentration, tensor([kappa] * 2), atol=0, rtol=0.1)


def test_hyperboloid_fit_far_from_the_origin():
    offsets = tensor([[1, 0], [-1, 0], [0, 1], [0, -1]])
    far = H2.project(tensor([0, 6e7, 8e7]))
    law = HyperbolicVonMisesFisher.fit(H2.from_normal(far, offsets))
    assert H2.distance(law.loc, far) < 1e-6
    assert law.concentration.item() == pytest.approx(1 / (math.cosh(1) - 1), rel=1e-6)
    with pytest.raises(ValueError, match=r"cannot be represented in torch\.float32"):
        HyperbolicVonMisesFisher(far.float(), 1.0).sample()
    with pytest.raises(ValueError, match="identical"):
        HyperbolicVonMisesFisher.fit(far.expand(3, 3))


def test_the_fits_are_differentiable():
    def fit(points, angles, weights):
        plane, circle = (
            HyperbolicVonMisesFisher.fit(points, weights),
            HyperbolicVonMises.fit(angles, weights),
        )
        return plane.first_moment.sum() + circle.loc + circle.radius + circle.concentration

    angles = HyperbolicVonMises(tensor(0.0), 1.5, 1.0).sample((60,))
    leaves = [
        t.requires_grad_() for t in (random_points(H2, 60), angles, 1 + torch.rand(60, dtype=F64))
    ]
    assert torch.autograd.gradcheck(fit, leaves, eps=1e-5, fast_mode=True)
