"""The uniform law."""

import math

import torch
from torch import Tensor
from torch.distributions.constraints import Constraint

from ..manifolds import CompactManifold, Manifold, Product
from ..numerics.blocks import in_blocks
from ..numerics.random import standard_normal
from ..numerics.tensors import Shape, leading_shape, promote
from .base import ManifoldDistribution


class Uniform(ManifoldDistribution):
    """The law with constant density, one over the volume.

    Args:
        manifold: a manifold of finite volume.
        dtype: of the draws; torch's default if omitted.
        device: of the draws; torch's default if omitted.

    Example:
        >>> Uniform(Sphere(2)).log_prob(torch.tensor([0.0, 0.0, 1.0]))
        tensor(-2.5310)
    """

    manifold: CompactManifold | Product
    arg_constraints: dict[str, Constraint] = {}  # noqa: RUF012

    def __init__(
        self,
        manifold: CompactManifold | Product,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(manifold, Manifold) or manifold.log_volume == math.inf:
            raise ValueError(
                f"manifold is {manifold!r}, but a uniform law needs a manifold of finite volume, "
                "such as Sphere(2), Torus(2) or SpecialOrthogonal(3)."
            )
        (self._zero,) = promote(torch.zeros((), dtype=dtype, device=device))
        super().__init__(manifold, {}, validate_args)

    @property
    def _prototype(self) -> Tensor:
        return self._zero

    def _log_density(self, value: Tensor) -> Tensor:
        return value.new_full(leading_shape(value, self.event_dim), -self.manifold.log_volume)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        ambient = self.manifold.ambient_shape

        def draw(shape: Shape) -> Tensor:
            return self.manifold.from_ambient(standard_normal((*shape, *ambient), self._zero))

        return in_blocks(draw, self._draw_shape(sample_shape), [], width=ambient.numel())

    def _entropy(self) -> Tensor:
        return self._zero.double() + self.manifold.log_volume

    def conjugate_update(self, other: ManifoldDistribution) -> tuple[ManifoldDistribution, Tensor]:
        """The law proportional to the product of the two densities, and the log of its integral."""
        updated = other.expand(self._joint_shape(other))
        return updated, updated._result(-self._entropy())
