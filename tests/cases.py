"""The table of cases. Every contract test runs over it, and every family must appear in it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from torch.distributions import constraints

from pyro_manifold import (
    Circle,
    Euclidean,
    IsotropicDistribution,
    Mixture,
    Sphere,
    Torus,
    Uniform,
    VonMisesFisher,
)

from .truth import F64, tensor, unit


class Bell(IsotropicDistribution):
    """exp(−d²/2σ²) with no closed form at all, so that every result comes from the engine."""

    def __init__(self, manifold, loc, scale, validate_args=None):
        super().__init__(manifold, {"loc": loc, "scale": scale}, validate_args)

    @property
    def arg_constraints(self):
        return {"loc": self.manifold.constraint, "scale": constraints.positive}

    @staticmethod
    def log_kernel(squared_distance, scale):
        return -squared_distance / (2 * scale**2)


@dataclass
class Case:
    """One law.

    ``make(*parameters, dtype, validate_args)`` builds it, and accepts batch axes in front of each
    parameter. ``wrong()`` builds a law close to it, whose draws the tests must tell from its own.
    """

    name: str
    make: Callable
    parameters: tuple
    wrong: Callable

    def build(self, parameters=None, dtype=F64, validate_args=None):
        parameters = self.parameters if parameters is None else parameters
        return self.make(*(p.to(dtype) for p in parameters), dtype, validate_args)

    def leaves(self, batch_shape=()):
        return [
            p.expand((*batch_shape, *p.shape)).clone().requires_grad_() for p in self.parameters
        ]


def located(name, family, loc, spread):
    """A case whose wrong law has its last parameter off by 8%."""
    spread = tensor(spread)

    def make(loc, spread, _, validate_args):
        return family(loc, spread, validate_args=validate_args)

    return Case(name, make, (loc, spread), lambda: family(loc, spread * 1.08))


def uniform(manifold, wrong):
    def make(dtype, validate_args):
        return Uniform(manifold, dtype, validate_args=validate_args)

    return Case(f"uniform-{manifold}", make, (), wrong)


def vmf_mixture(loc, concentration, validate_args=None):
    components = VonMisesFisher(loc, concentration, validate_args)
    return Mixture(components, [0.5, 0.3, 0.2], validate_args=validate_args)


def bell_mixture(loc, scale, validate_args=None):
    components = Bell(Circle(), loc, scale, validate_args)
    return Mixture(components, logits=[0.0, 1.0], validate_args=validate_args)


class PinchedTorus(Uniform):
    def rsample(self, sample_shape=()):
        return 0.97 * super().rsample(sample_shape)


CASES = [
    uniform(Sphere(1), lambda: VonMisesFisher(unit(1, 1), 0.05)),
    uniform(Sphere(2), lambda: VonMisesFisher(unit(1, 1, 0), 0.07)),
    uniform(Sphere(9), lambda: VonMisesFisher(unit(1, 1, length=10), 0.1)),
    uniform(Circle(), lambda: PinchedTorus(Circle(), F64)),
    uniform(Torus(2), lambda: PinchedTorus(Torus(2), F64)),
    located("vmf-2", VonMisesFisher, unit(-3, 4), 1.5),
    located("vmf-3", VonMisesFisher, unit(2, -1, 2), 4.0),
    located("vmf-3-axis", VonMisesFisher, unit(0, 1, 0), 30.0),
    located("vmf-4", VonMisesFisher, unit(-1, 0, length=4), 8.0),
    located("vmf-5", VonMisesFisher, unit(1, 2, length=5), 2.0),
    located("vmf-64", VonMisesFisher, unit(1, -1, length=64), 12.0),
    located("bell-sphere", partial(Bell, Sphere(2)), unit(1, 2, -2), 0.4),
    located("bell-circle", partial(Bell, Circle()), tensor(3.0), 0.5),
    located("bell-plane", partial(Bell, Euclidean(2)), tensor([0.5, -1.0]), 0.8),
    located(
        "mixture-vmf",
        vmf_mixture,
        torch.stack([unit(1, 0, 0), unit(0, 1, 1), unit(-1, 2, -2)]),
        [20.0, 5.0, 2.0],
    ),
    located("mixture-circle", bell_mixture, tensor([3.0, 0.5]), [0.3, 0.5]),
]

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
parametric_cases = pytest.mark.parametrize(
    "case", [case for case in CASES if case.parameters], ids=lambda case: case.name
)
both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, F64], ids=["float32", "float64"])
