"""Latent unit vectors in a chart with Gaussian tails."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..manifolds import Sphere
from ..manifolds.sphere import swap_centre
from ..numerics.fast_path import FastPath, Gradients
from ..numerics.series import (
    log1p_ratio,
    log_mean_decay,
    log_mean_decay_slope,
    sinc_sqrt,
    versine_ratio,
)
from ..numerics.tensors import dot
from .base import ManifoldTransform


class SphereChart(ManifoldTransform[Sphere]):
    """A bijection from Rⁿ onto the n-sphere without one point, the pole.

    The point x goes along its own direction to the angle θ from the centre, with
    tan²(θ/2) = 4 (exp(s) − 1) and s = ‖x‖² / 4n. Over most of the sphere this is close to the
    stereographic chart, which keeps round posteriors round and so suits diagonal guides. But its
    tails are those of N(0, 4I), where the stereographic chart's heavy ones make NUTS diverge.
    Normalising a vector of Rⁿ⁺¹ instead leaves a slack in the ELBO that grows with concentration.
    """

    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        return _Unwrap(self.manifold.dim)(x)

    def halfway(self, x: Tensor) -> Tensor:
        """The point at half the angle, before ``swap_centre``.

        Near the pole, the sum of the point and the centre would be all rounding.
        """
        n = self.manifold.dim
        s, _, divisor = _radial_terms(x, n)
        sine = x * ((log_mean_decay(s) * 0.5).exp() / math.sqrt(n))
        return torch.cat([(s * -0.5).exp(), sine], -1) * divisor.rsqrt()

    def _inverse(self, y: Tensor) -> Tensor:
        self.manifold.check_shape("value", y)
        n, centre = self.manifold.dim, y.new_zeros(self.manifold.dim + 1)
        centre[0] = 1
        v = self.manifold.log(centre, swap_centre(y))[..., 1:]
        square = dot(v, v)
        half_tangent = v * (versine_ratio(square) / sinc_sqrt(square).abs())  # length tan(θ/2)
        return half_tangent * (n * log1p_ratio(dot(half_tangent, half_tangent) / 4)).sqrt()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _LogJacobian(self.manifold.dim)(x)


def _radial_terms(x: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """s, exp(−s), and 4 − 3 exp(−s): in these terms nothing overflows far out."""
    s = dot(x, x) * (0.25 / dim)
    decay = s.neg().exp()
    return s, decay, decay * -3.0 + 4.0


@dataclass
class _Unwrap(FastPath):
    dim: int

    def forward(self, x: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        s, decay, divisor = _radial_terms(x, self.dim)
        rise = (decay + decay) / divisor  # 1 + cos θ
        stretch = ((log_mean_decay(s) - s) * 0.5).exp() / divisor * (2 / math.sqrt(self.dim))
        return swap_centre(torch.cat([rise - 1.0, stretch * x], -1)), (x, s, rise, stretch)

    def backward(self, grad: Tensor, needed: Any, *saved: Tensor) -> Gradients:
        x, s, rise, stretch = saved
        first, rest = swap_centre(grad).split_with_sizes((1, self.dim), -1)
        rest, bend = rest * stretch, rise * 3.0 + 1.0
        twice_grad_s = dot(rest, x) * (log_mean_decay_slope(s) - bend)
        twice_grad_s.addcmul_(first * rise, bend + 1.0, value=-1)
        return (rest.addcmul_(twice_grad_s, x, value=0.25 / self.dim),)


@dataclass
class _LogJacobian(FastPath):
    dim: int

    def forward(self, x: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        n = self.dim
        s, decay, divisor = _radial_terms(x, n)
        log_jacobian = (s.add(divisor.log(), alpha=2) + math.log(n / 4)) * (-n / 2)
        if n != 2:
            log_jacobian = log_jacobian.add(log_mean_decay(s), alpha=n / 2 - 1)
        return log_jacobian.sum(-1), (x, s, decay, divisor)

    def backward(self, grad: Tensor, needed: Any, *saved: Tensor) -> Gradients:
        x, s, decay, divisor = saved
        rate = decay / divisor * -1.5 - 0.25
        if self.dim != 2:
            rate = rate.add(log_mean_decay_slope(s), alpha=0.25 - 0.5 / self.dim)
        return (grad.unsqueeze(-1) * rate * x,)
