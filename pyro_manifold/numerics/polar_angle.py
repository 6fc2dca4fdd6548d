"""The law of the angle θ between a von Mises-Fisher draw and its mean direction.

Its density on [0, π] is proportional to exp(−κ (1 − cos θ)) sin^(d−2) θ. The normaliser is a
Bessel function I_(d/2−1)(κ), which library routines underflow or overflow for large d or κ. So
quadrature tabulates it once for each d, against log(1 + 2κ/d), where it is smooth and ends in a
straight line.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .blocks import in_blocks
from .fast_path import FastPath, Gradients, constant
from .interpolation import interpolate, tabulate
from .quadrature import gauss_legendre
from .radial import RadialLaw, log_unit_sphere_area
from .random import rejection_sample, uniform
from .tensors import Shape

_CELLS_A_UNIT = 16
_CELLS = 40 * _CELLS_A_UNIT  # past e^40 the asymptote is exact to rounding
_TABLE_WIDTH = 16
_TAIL_NODES = 24
_TAIL_WIDTHS = 12.0
_MAX_SOLVER_STEPS = 100


@dataclass(frozen=True)
class PolarAngle(RadialLaw):
    """The family for unit vectors of ``length`` d ≥ 2. Its one parameter is κ ≥ 0."""

    length: int
    upper = math.pi

    def log_weight(self, r: Tensor, kappa: Tensor) -> Tensor:
        return self._log_shape(r, _versine(r), kappa) + log_unit_sphere_area(self.length - 2)

    def _log_shape(self, r: Tensor, versine: Tensor, kappa: Tensor) -> Tensor:
        if self.length == 2:
            return -kappa * versine
        return torch.addcmul((self.length - 2) * r.sin().log(), kappa, versine, value=-1)

    def log_normalizer(self, kappa: Tensor) -> Tensor:
        return _LogNormalizer(self)(kappa)

    def mean_cosine(self, kappa: Tensor) -> Tensor:
        """A = E cos θ, to full relative precision."""
        odds = kappa * self._look_up(kappa)[1]
        return odds / (1 + odds)

    def mean_versine(self, kappa: Tensor) -> Tensor:
        """1 − A, to full relative precision."""
        return _mean_versine(kappa, self._look_up(kappa)[1])

    def concentration(self, odds: Tensor) -> Tensor:
        """The κ at which A / (1 − A) equals ``odds``."""
        # odds / κ changes by at most a factor 4 over all κ, so this iteration contracts quickly.
        kappa = odds * self.length
        for _ in range(_MAX_SOLVER_STEPS):
            kappa, previous = odds / self._look_up(kappa)[1], kappa
            if ((kappa - previous).abs() <= 1e-14 * kappa).all():
                return kappa
        raise RuntimeError(f"The concentration did not converge in {_MAX_SOLVER_STEPS} steps.")

    def _look_up(self, kappa: Tensor) -> tuple[Tensor, ...]:
        """The log normaliser, and A / (κ (1 − A))."""
        table = _table(self.length, kappa.device)

        def look_up(_: Shape, kappa: Tensor) -> Tensor:
            position = torch.log1p(kappa * (2 / self.length)) * _CELLS_A_UNIT
            return interpolate(table, position).movedim(0, -1)

        return in_blocks(look_up, kappa.shape, [kappa], width=_TABLE_WIDTH).unbind(-1)

    def _draw(self, shape: Shape, kappa: Tensor) -> Tensor:
        draw = self._draw_by_inversion if self.length == 3 else self._draw_by_rejection
        return in_blocks(draw, shape, [kappa], width=3)

    def _draw_by_inversion(self, shape: Shape, kappa: Tensor) -> Tensor:
        """For d = 3, sin²(θ/2) is an exponential variable truncated to [0, 1]."""
        rate = -2 * kappa - 1e-200  # the shift changes no digit, and avoids 0/0 at κ = 0
        haversine = uniform(shape, kappa).mul_(rate.expm1()).log1p_().div_(rate)
        return haversine.sqrt_().asin_().mul_(2)

    def _draw_by_rejection(self, shape: Shape, kappa: Tensor) -> Tensor:
        """Wood's sampler, which scales tan(θ/2) of a uniform point by √b; it accepts over 65%.

        Written in the uniform point's cosine, its test has no term that grows with κ.
        """
        ratio = kappa * (2 / (self.length - 1))
        root = torch.hypot(ratio, torch.ones_like(ratio))
        pull = ratio / (1 + root)  # (1 − b) / (1 + b), for b = 1 / (ratio + root)
        cosine = rejection_sample(self._propose, pull.expand(shape).reshape(-1)).view(shape)
        return ((1 - cosine) / ((1 + cosine) * (ratio + root))).sqrt_().atan_().mul_(2)

    def _propose(self, shape: Shape, pull: Tensor) -> tuple[Tensor, Tensor]:
        level, turn, radial = uniform((3, *shape), pull)
        # One coordinate of a uniform point, through its projection onto a plane (Ulrich).
        cosine = turn.mul_(math.pi).cos_()
        if self.length > 2:
            cosine.mul_(radial.log_().mul_(2 / (self.length - 2)).expm1_().neg_().sqrt_())
        q = pull * cosine
        log_acceptance = (q / (1 + q)).sub_(q.log1p()).mul_(self.length - 1)
        return cosine, level.log_() > log_acceptance

    def velocity(self, r: Tensor, kappa: Tensor) -> Tensor:
        # The general method with the score in closed form, and no search for the window: the
        # law's width is about 1 / √(κ + d).
        mean, versine = self.mean_versine(kappa), _versine(r)
        reach = _TAIL_WIDTHS * (kappa + self.length).rsqrt()
        end = (r + torch.copysign(reach, versine - mean)).detach().clamp(0, math.pi)
        length = end - r
        tail, weights = gauss_legendre(r, length, _TAIL_NODES)
        tail_versine = _versine(tail)
        log_ratio = self._log_shape(tail, tail_versine, kappa) - self._log_shape(r, versine, kappa)
        integral = (log_ratio.exp() * (mean - tail_versine) * weights).sum(0) * length
        return integral.unsqueeze(-1)


class _LogNormalizer(FastPath):
    def __init__(self, law: PolarAngle) -> None:
        self.law = law

    def formula(self, kappa: Tensor) -> Tensor:
        return self.law._look_up(kappa)[0]

    def forward(self, kappa: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        log_normalizer, odds_a_kappa = self.law._look_up(kappa)
        return log_normalizer.clone(), (kappa, odds_a_kappa)

    def backward(self, grad: Tensor, needed: Any, kappa: Tensor, odds_a_kappa: Tensor) -> Gradients:
        return (-grad * _mean_versine(kappa, odds_a_kappa),)


def _versine(angle: Tensor) -> Tensor:
    """1 − cos, which as written cancels at small angles."""
    return 2 * (angle / 2).sin().square()


def _mean_versine(kappa: Tensor, odds_a_kappa: Tensor) -> Tensor:
    return (1 + kappa * odds_a_kappa).reciprocal()


@constant
def _table(length: int, device: torch.device) -> Tensor:
    law = PolarAngle(length)

    def integrate(_: Shape, position: Tensor) -> Tensor:
        nodes, log_mass = law.quadrature(torch.expm1(position / _CELLS_A_UNIT) * (length / 2))
        probability = log_mass.softmax(0)
        # By parts, A = κ E[sin² θ] / (d − 1), which unlike E cos θ does not cancel at small κ.
        cosine_a_kappa = (probability * nodes.sin().square()).sum(0) / (length - 1)
        odds_a_kappa = cosine_a_kappa / (probability * _versine(nodes)).sum(0)
        return torch.stack([log_mass.logsumexp(0), odds_a_kappa], -1)

    table = tabulate(
        lambda position: in_blocks(integrate, position.shape, [position], width=64),
        _CELLS,
        tail_slopes=(-(length - 1) / (2 * _CELLS_A_UNIT), 0.0),
    )
    table[0, 0, 0] = log_unit_sphere_area(length - 1)  # so that κ = 0 is the uniform law exactly
    return table.to(device)
