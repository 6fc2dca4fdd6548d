"""The law of the angle between a hyperbolic von Mises draw and its mode.

Its density on [0, π] is proportional to (1 + A sin²(θ/2))^(−ν), with A = exp(2 · radius) − 1:
a peak as narrow as exp(−radius), with a tail that falls as a power. Quadrature in θ would miss one
or the other, so this is the law of z in [0, 1], where θ = w sinh(z arsinh(π/w)) and w is the
peak's width.
"""

import math

import torch
from torch import Tensor

from .radial import NEGLIGIBLE, RadialLaw


def log_exit_kernel(angle: Tensor, radius: Tensor, power: Tensor) -> Tensor:
    """The log density over its peak. cosh r − sinh r cos θ itself cancels near the mode."""
    return ((2 * radius).expm1() * (angle * 0.5).sin().square()).log1p() * -power


def _stretch(radius: Tensor, power: Tensor) -> tuple[Tensor, Tensor]:
    width = 2 * ((2 * radius).expm1() * (power + 1.0) + 1.0).rsqrt()
    return width, (math.pi / width).asinh()


class ExitAngle(RadialLaw):
    """The family of z. Its parameters are the radius and ν, both ≥ 0."""

    upper = 1.0

    def angle(self, z: Tensor, radius: Tensor, power: Tensor) -> Tensor:
        """θ."""
        width, span = _stretch(radius, power)
        return width * (z * span).sinh()

    def log_weight(self, r: Tensor, radius: Tensor, power: Tensor) -> Tensor:
        width, span = _stretch(radius, power)
        angle = width * (r * span).sinh()
        log_slope = (angle.square() + width.square()).log() * 0.5 + (2 * span).log()  # both signs
        return log_exit_kernel(angle, radius, power) + log_slope

    def window(self, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        radius, power = (each.detach() for each in parameters)
        width, span = _stretch(radius, power)
        haversine = ((span + NEGLIGIBLE) / power).expm1() / (2 * radius).expm1()
        high = (2 * haversine.clamp(max=1.0).sqrt().asin() / width).asinh() / span
        return torch.zeros_like(high), high
