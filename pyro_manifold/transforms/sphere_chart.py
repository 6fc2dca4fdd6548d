"""Latent unit vectors in a chart with Gaussian tails."""

import math
from typing import Any

import torch
from torch import Tensor

from ..manifolds import Sphere
from ..numerics.fast_path import FastPath, Gradients, constant
from ..numerics.series import log_mean_decay, log_mean_decay_slope, near_zero
from ..numerics.tensors import dot, shape_of
from .base import ManifoldTransform

_LOG_SECANT_RATIO = [1 / 4, 1 / 96, 1 / 1440, 17 / 322560, 31 / 7257600, 691 / 1916006400]


class SphereChart(ManifoldTransform[Sphere]):
    """A bijection from Rⁿ onto the n-sphere without one point, the pole.

    The point x goes along its own direction to the angle θ from the centre, with
    cos²(θ/2) = exp(−‖x‖²/n). On S² this carries N(0, I) to the uniform law, and in every dimension
    the tails are those of N(0, I). The stereographic chart's heavy tails make NUTS diverge, and
    normalising a vector of Rⁿ⁺¹ leaves a slack in the ELBO that grows with the concentration.
    """

    bijective = True

    @property
    def free_shape(self) -> torch.Size:
        return torch.Size([self.manifold.dim])

    def _call(self, x: Tensor) -> Tensor:
        return _Unwrap(self.manifold.dim)(x)

    def _inverse(self, y: Tensor) -> Tensor:
        self.manifold.check_shape("value", y)
        n, centre = self.manifold.dim, y.new_zeros(self.manifold.dim + 1)
        centre[0] = 1
        v = self.manifold.log(centre, _reflect(y))[..., 1:]
        ratio = near_zero(
            dot(v, v), lambda t: (t.sqrt() / 2).tan().square().log1p() / t, _LOG_SECANT_RATIO
        )
        return v * (n * ratio).sqrt()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        n = self.manifold.dim
        square = (x * x).sum(-1)
        log_jacobian = square * -0.5 + n / 2 * math.log(4 / n)
        if n == 2:
            return log_jacobian
        return log_jacobian.add(log_mean_decay(square * (1 / n)), alpha=n / 2 - 1)


class _Unwrap(FastPath):
    def __init__(self, dim: int) -> None:
        self.dim = dim

    def formula(self, x: Tensor) -> Tensor:
        return self.forward(x)[0]

    def forward(self, x: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        s = dot(x, x) * (1 / self.dim)
        cosine_plus_one = s.neg().exp() * 2.0
        stretch = ((log_mean_decay(s) - s) * 0.5).exp() * (2 / math.sqrt(self.dim))  # sin θ / ‖x‖
        y = _reflect(torch.cat([cosine_plus_one - 1.0, stretch * x], -1))
        return y, (x, s, cosine_plus_one, stretch)

    def backward(self, grad: Tensor, needed: Any, *saved: Tensor) -> Gradients:
        x, s, cosine_plus_one, stretch = saved
        first, rest = _reflect(grad).split_with_sizes((1, self.dim), -1)
        rest = rest * stretch
        twice_grad_s = dot(rest, x) * (log_mean_decay_slope(s) - 1.0)
        twice_grad_s.addcmul_(first, cosine_plus_one, value=-2)
        return (rest.addcmul_(twice_grad_s, x, value=1 / self.dim),)


def _reflect(y: Tensor) -> Tensor:
    """Swap the first axis with the chart's centre."""
    mirror = _mirror(shape_of(y)[-1], y.dtype, y.device)
    return torch.addcmul(y, dot(y, mirror), mirror, value=-2)


@constant
def _mirror(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The centre is far from every axis and diagonal; on a globe the pole is in the Indian Ocean.

    Saved guides hold coordinates in this chart, so it is part of their format.
    """
    sphere = Sphere(length - 1)
    steps = torch.arange(1, length + 1, dtype=torch.float64, device="cpu")
    centre = sphere.project(torch.sin(5.89 * steps**2))
    centre[0] -= 1
    return sphere.project(centre).to(device, dtype)
