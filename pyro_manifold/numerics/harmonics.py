"""Real spherical harmonics in any dimension, as polynomials in the point."""

import math

import torch
from torch import Tensor

from .roots import log_unit_sphere_area


def multiplicity(dim: int, degree: int) -> int:
    """How many independent harmonics of this degree the sphere of dimension ``dim`` has."""
    return math.comb(degree + dim, dim) - math.comb(max(degree + dim - 2, 0), dim)


def zonal(dim: int, count: int, height: Tensor, square: Tensor | float = 1.0) -> list[Tensor]:
    """The first ``count`` Gegenbauer polynomials of a sphere, each one at its pole.

    They are homogeneous in a vector of this height and squared length.
    """
    terms = [torch.ones_like(height), height]
    for k in range(1, count - 1):
        lower = square * terms[-2] * (-k / (k + dim - 1))
        terms.append(
            torch.addcmul(lower, height, terms[-1], value=(2 * k + dim - 1) / (k + dim - 1))
        )
    return terms[:count]


def harmonics(x: Tensor, count: int) -> list[Tensor]:
    """An orthonormal basis for each degree below ``count``, on a last axis, at unit vectors.

    Each coordinate in turn joins: a harmonic of degree m in the earlier ones, times a zonal
    polynomial of the sphere with 2m more dimensions, is a harmonic. No angle or pole arises.
    """
    first = x[..., :1]
    bases, square = [torch.full_like(first, 0.5**0.5), first * 0.5**0.5][:count], first.square()
    for dim in range(1, x.size(-1)):
        height = x[..., dim : dim + 1]
        square = square + height.square()
        parts: list[list[Tensor]] = [[] for _ in range(count)]
        for m, basis in enumerate(bases):
            wide = dim + 2 * m
            log_ratio = log_unit_sphere_area(wide - 1) - log_unit_sphere_area(wide)
            for k, polynomial in enumerate(zonal(wide, count - m, height, square)):
                scale = math.exp((math.log(multiplicity(wide, k)) + log_ratio) / 2)
                parts[m + k].append(basis * (polynomial * scale))
        bases = [torch.cat(each, -1) for each in parts]
    return bases
