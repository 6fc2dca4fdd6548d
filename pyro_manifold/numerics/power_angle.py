"""The law of the angle θ between a power spherical draw and its mean direction.

Its density is proportional to cos^(2κ)(θ/2) sin^(d−2) θ, so cos²(θ/2) has the law Beta(b + κ, b)
with b = (d − 1) / 2.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .polar_angle import log_parallel_area
from .quadrature import gauss_legendre
from .radial import RadialLaw
from .random import chi
from .tensors import Shape

_TAIL_NODES = 28
_TAIL_WIDTHS = 6.0
_STIRLING_FROM = 1e4


@dataclass(frozen=True)
class PowerAngle(RadialLaw):
    """The family for unit vectors of ``length`` d ≥ 2. Its one parameter is κ ≥ 0."""

    length: int
    upper = math.pi

    def log_weight(self, r: Tensor, kappa: Tensor) -> Tensor:
        return log_parallel_area(self.length, r) + torch.xlogy(2 * kappa, (r / 2).cos())

    def log_normalizer(self, kappa: Tensor) -> Tensor:
        b = (self.length - 1) / 2
        a = kappa + b
        # The two log gammas cancel at large κ, where Stirling's series takes the difference itself.
        series = (0.5 - a) * (b / a).log1p() - b * (a + b).log() + b + b / (12 * a * (a + b))
        ratio = torch.where(a < _STIRLING_FROM, a.lgamma() - (a + b).lgamma(), series)
        return ratio + b * math.log(4 * math.pi)

    def mean_fall(self, kappa: Tensor) -> Tensor:
        """The mean of −log cos²(θ/2)."""
        b = (self.length - 1) / 2
        a = kappa + b
        series = (b / a).log1p() + b / (2 * a * (a + b))
        return torch.where(a < 10 * _STIRLING_FROM, (a + b).digamma() - a.digamma(), series)

    def _draw(self, shape: Shape, kappa: Tensor) -> Tensor:
        degrees = torch.stack([torch.zeros_like(kappa), 2 * kappa], -1) + (self.length - 1)
        return 2 * torch.atan2(*chi(shape, degrees).unbind(-1))

    def velocity(self, r: Tensor, kappa: Tensor) -> Tensor:
        # In u = √(−log cos²(θ/2)) the density is analytic and log-concave, of width under 1 / √a.
        b, tangent = (self.length - 1) / 2, (r / 2).tan()
        a, mean, fall = kappa + b, self.mean_fall(kappa), tangent.square().log1p()
        start = fall.sqrt()
        end = start + (_TAIL_WIDTHS * a.rsqrt()).copysign(fall - mean)
        length = end.detach().clamp(min=0.0) - start
        tail, weights = gauss_legendre(start, length, _TAIL_NODES)
        falls = tail.square()
        log_ratio = a * (fall - falls) + (b - 1) * (falls.neg().expm1() / fall.neg().expm1()).log()
        flux = (log_ratio.exp() * tail * (mean - falls) * weights).sum(0) * length
        return (2 * flux / tangent).unsqueeze(-1)
