"""Points and volumes for integrating over a manifold, made without its own methods."""

import math
from functools import cache

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from pyro_manifold import (
    HPD,
    SPD,
    Circle,
    Euclidean,
    Grassmann,
    Hyperbolic,
    HyperbolicCylinder,
    HyperbolicSurface,
    Product,
    Quotient,
    SpecialOrthogonal,
    Sphere,
    Stiefel,
    Torus,
)

from .truth import F64


def rule(low, high, count):
    nodes, weights = (torch.tensor(each) for each in np.polynomial.legendre.leggauss(count))
    return low + (nodes + 1) * (high - low) / 2, weights * (high - low) / 2


def _even(low, high, count):
    """For functions that are periodic, or vanish at both ends."""
    step = (high - low) / count
    return low + step * (torch.arange(count, dtype=F64) + 0.5), torch.full(
        (count,), step, dtype=F64
    )


def _product(*grids):
    index = torch.cartesian_prod(*(torch.arange(len(weights)) for _, weights in grids))
    pairs = list(zip(grids, index.view(-1, len(grids)).T, strict=True))
    points = torch.cat([nodes[i].view(len(i), -1) for (nodes, _), i in pairs], -1)
    return points, math.prod(weights[i] for (_, weights), i in pairs)


def _sphere(n, count=120):
    if n == 1:
        angle, weights = _even(-math.pi, math.pi, count)
        return torch.stack([angle.cos(), angle.sin()], -1), weights
    # Above dimension 2 this serves functions of the first two coordinates only.
    azimuth = _even(-math.pi, math.pi, count) if n == 2 else rule(0, math.pi, count)
    nodes, weights = _product(rule(0, math.pi, count), azimuth)
    a, b = nodes.unbind(-1)
    points = torch.stack([a.cos(), a.sin() * b.cos(), a.sin() * b.sin()], -1)
    rest = 1 if n == 2 else 2 * math.pi ** ((n - 1) / 2) / math.gamma((n - 1) / 2)
    weights = weights * a.sin() ** (n - 1) * b.sin() ** (n - 2) * rest
    return torch.nn.functional.pad(points, (0, n - 2)), weights


def _hyperboloid(dim, reach=6.0, radii=120, angles=120):
    if dim == 1:
        r, weights = _even(-reach, reach, radii)
        return torch.stack([r.cosh(), r.sinh()], -1), weights
    nodes, weights = _product(rule(0, reach, radii), _sphere(dim - 1, angles))
    r = nodes[:, :1]
    return torch.cat([r.cosh(), r.sinh() * nodes[:, 1:]], -1), weights * r[:, 0].sinh() ** (dim - 1)


def _two_by_two(dim, *sizes):
    """A matrix is exp(t) times a point of a hyperboloid, and both factors' metrics are doubled."""
    nodes, weights = _product(_even(-1.7, 1.7, 22), _hyperboloid(dim, *sizes))
    t, x0, x1, *rest = nodes.unbind(-1)
    corner = torch.complex(*rest) if dim == 3 else rest[0]
    entries = [(x0 + x1).to(corner.dtype), corner.conj(), corner, (x0 - x1).to(corner.dtype)]
    return (t.exp() * torch.stack(entries)).T.reshape(-1, 2, 2), weights * 2 ** ((dim + 1) / 2)


def _rotations():
    turn = _even(-math.pi, math.pi, 44)
    angles, weights = _product(turn, rule(0, math.pi, 36), turn)
    matrices = Rotation.from_euler("ZYZ", angles.cpu().numpy()).as_matrix()
    return torch.tensor(matrices), weights * angles[:, 1].sin()


def _frames():
    rotations, weights = grid(SpecialOrthogonal(3))
    return rotations[..., :2], weights


def _lines():
    points, weights = _sphere(2)
    return points.unsqueeze(-1), weights / 2


def _planes():
    normals, weights = _lines()
    return torch.linalg.qr(normals, mode="complete")[0][..., 1:], weights


def _cylinder(length):
    nodes, weights = _product(rule(-length / 2, length / 2, 30), _even(-6, 6, 80))
    along, across = nodes.unbind(-1)
    points = [across.cosh() * along.cosh(), across.cosh() * along.sinh(), across.sinh()]
    return torch.stack(points, -1), weights * across.cosh()


def polygon(genus, count=24):
    """In Klein's model, each side is a straight line at the distance tanh(inradius)."""
    half = math.pi / (4 * genus)
    inradius = math.acosh(1 / math.tan(half))
    side = math.acosh(math.cos(half) / math.sin(half))
    sectors = torch.arange(4 * genus, dtype=F64), torch.ones(4 * genus, dtype=F64)
    nodes, weights = _product(sectors, rule(-side, side, count), rule(0, 1, count))
    sector, along, share = nodes.unbind(-1)
    reach = (math.cosh(inradius) * along.cosh()).acosh()
    angle = (along.tanh() / math.sinh(inradius)).atan() + 2 * half * sector
    r, turning = share * reach, math.sinh(inradius) / reach.sinh() ** 2
    points = torch.stack([r.cosh(), r.sinh() * angle.cos(), r.sinh() * angle.sin()], -1)
    return points, weights * r.sinh() * reach * turning


KLEIN = Quotient(
    Euclidean(2), [[[1, 0, 2], [0, -1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 3], [0, 0, 1]]]
)
GRIDS = {
    HyperbolicCylinder(1.5): lambda: _cylinder(1.5),
    HyperbolicSurface(2): lambda: polygon(2),
    KLEIN: lambda: _product(rule(-1, 1, 40), rule(-1.5, 1.5, 40)),
    **{Sphere(n): lambda n=n: _sphere(n) for n in range(1, 64)},
    Circle(): lambda: rule(-math.pi, math.pi, 400),
    Torus(2): lambda: _product(*[rule(-math.pi, math.pi, 100)] * 2),
    Euclidean(2): lambda: _product(*[rule(-12, 12, 150)] * 2),
    Hyperbolic(1): lambda: _hyperboloid(1, radii=400),
    Hyperbolic(2): lambda: _hyperboloid(2),
    Hyperbolic(3): lambda: _hyperboloid(3, 4.0, 48, 36),
    SPD(2): lambda: _two_by_two(2, 2.2, 36, 40),
    HPD(2): lambda: _two_by_two(3, 1.9, 24, 18),
    SpecialOrthogonal(3): _rotations,
    Stiefel(3, 2): _frames,
    Grassmann(3, 1): _lines,
    Grassmann(3, 2): _planes,
    Product(Circle(), Hyperbolic(1)): lambda: _product(
        _even(-math.pi, math.pi, 80), _hyperboloid(1)
    ),
}


@cache
def grid(manifold):
    return GRIDS[manifold]()
