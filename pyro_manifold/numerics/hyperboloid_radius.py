"""The law of the distance r between a draw of the hyperboloid law and its centre."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .radial import NEGLIGIBLE, RadialLaw
from .roots import Roots


def excess(r: Tensor) -> Tensor:
    """cosh r − 1, which as written cancels at small r."""
    return (r * 0.5).sinh().square() * 2.0


@dataclass(frozen=True)
class HyperboloidRadius(RadialLaw):
    """The density is proportional to exp(−κ (cosh r − 1)) sinhᵐ r. Its one parameter is κ > 0."""

    roots: Roots
    upper = math.inf
    node_count = 96  # at small κ, a long rise ends in a cliff

    def log_weight(self, r: Tensor, kappa: Tensor) -> Tensor:
        return torch.addcmul(self.roots.log_shell_area(r), kappa, excess(r), value=-1)

    def window(self, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        # t = κ (cosh r − 1) is close to a gamma variable. At a step δ from the peak t* of log t,
        # the log density has fallen by ¾ t* (e^δ − 1 − δ) or more above, and ½ of that below.
        kappa, m = parameters[0].detach(), self.roots.single
        half = m / 2 - kappa
        total = torch.hypot(half, (kappa * (m + 1.0)).sqrt()) + half.abs()
        peak = torch.where(half > 0, total, kappa * (m + 1.0) / total)
        fall = NEGLIGIBLE / peak
        below = (fall * -2.0 - (fall * 4.0).sqrt()).exp()
        above = fall * (4 / 3) + (fall * (8 / 3)).sqrt() + 1.0
        low, high = (
            (torch.stack([below, above]) * (peak / (2 * kappa))).sqrt().asinh().mul(2.0).unbind()
        )
        return low, high

    def _slopes(self, r: Tensor, parameters: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return (excess(r).neg(),)
