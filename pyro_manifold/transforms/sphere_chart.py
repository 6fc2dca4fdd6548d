"""Latent unit vectors in a chart with Gaussian tails."""

import math

import torch
from torch import Tensor

from ..manifolds import Sphere
from ..numerics.fast_path import constant
from ..numerics.series import mean_decay, near_zero
from ..numerics.tensors import dot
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
        n = self.manifold.dim
        frame = _centre(n, x.dtype, x.device)
        s = dot(x, x) / n
        half_cosine = torch.exp(-s / 2)
        tangent = x * (half_cosine * (mean_decay(s) * (4 / n)).sqrt())
        return (2 * half_cosine.square() - 1) * frame + self.manifold.from_coordinates(
            frame, tangent
        )

    def _inverse(self, y: Tensor) -> Tensor:
        self.manifold.check_shape("value", y)
        n = self.manifold.dim
        centre = _centre(n, y.dtype, y.device)
        v = self.manifold.to_coordinates(centre, self.manifold.log(centre, y))
        ratio = near_zero(
            dot(v, v), lambda t: (t.sqrt() / 2).tan().square().log1p() / t, _LOG_SECANT_RATIO
        )
        return v * (n * ratio).sqrt()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        n = self.manifold.dim
        square = x.square().sum(-1)
        log_jacobian = n / 2 * math.log(4 / n) - square / 2
        return log_jacobian if n == 2 else log_jacobian + (n / 2 - 1) * mean_decay(square / n).log()


@constant
def _centre(dim: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A point far from every axis and diagonal; on a globe its antipode is in the Indian Ocean.

    Saved guides hold coordinates in this chart, so the centre is part of their format.
    """
    point = torch.sin(5.89 * torch.arange(1, dim + 2, dtype=torch.float64, device="cpu") ** 2)
    return Sphere(dim).project(point).to(device, dtype)
