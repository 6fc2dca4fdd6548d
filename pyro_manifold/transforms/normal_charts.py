"""Latents of the spaces whose exponential map is a bijection, in normal coordinates."""

import math

import torch
from torch import Tensor

from ..manifolds import Hyperbolic
from ..manifolds.hyperbolic import lift
from ..manifolds.positive_definite import PositiveDefinite
from ..numerics.hermitian import hermitian_part, matrix_exp, matrix_log, of_eigenvalues
from ..numerics.series import asinhc_sqrt, sinhc_sqrt
from ..numerics.tensors import dot, in_double
from .base import ManifoldTransform
from .complex_latent import ComplexLatent


class HyperbolicChart(ManifoldTransform[Hyperbolic]):
    """The exponential map at the origin."""

    bijective = True

    @in_double
    def _call(self, x: Tensor) -> Tensor:
        return lift(x * sinhc_sqrt(dot(x, x)))

    @in_double
    def _inverse(self, y: Tensor) -> Tensor:
        self.manifold.check_shape("value", y)
        space = y[..., 1:]
        return space * asinhc_sqrt(dot(space, space))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.manifold.roots[0].log_volume_density(dot(x, x))


class MatrixChart(ManifoldTransform[PositiveDefinite]):
    """The matrix exponential. A change of units only shifts the first n coordinates.

    The others are divided by √n, so that a random start is well conditioned at every size.
    """

    bijective = True

    @property
    def is_complex(self) -> bool:
        return self.manifold.is_complex

    def _scale(self, x: Tensor, power: float) -> Tensor:
        n = self.manifold.n
        return torch.cat([x[..., :n], x[..., n:] * n**power], -1)

    @in_double
    def _exp(self, x: Tensor) -> Tensor:
        return hermitian_part(matrix_exp(self.manifold.unpack(self._scale(x, -0.5))))

    def _call(self, x: Tensor) -> Tensor:
        y = self._exp(x)
        return y.as_subclass(ComplexLatent) if self.is_complex and type(y) is Tensor else y

    @in_double
    def _inverse(self, y: Tensor) -> Tensor:
        self.manifold.check_shape("value", y)
        log = matrix_log(hermitian_part(self.manifold.as_field(y)))
        return self._scale(self.manifold.pack(log), 0.5)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log_jacobian(x)

    @in_double
    def _log_jacobian(self, x: Tensor) -> Tensor:
        space = self.manifold
        log = space.unpack(self._scale(x, -0.5))
        log_volume = of_eigenvalues(space.roots[0].log_volume_density, log, relative=False)
        log_gain = (space.n - space.dim) / 2 * math.log(space.n)
        return log_volume + log_gain - space.log_volume_element_at(x[..., : space.n].sum(-1))
