"""The engine for laws whose density depends on the distance to ``loc`` alone."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..manifolds import IsotropicManifold
from ..numerics.blocks import in_blocks
from ..numerics.radial import RadialLaw
from ..numerics.random import random_direction
from ..numerics.tensors import Shape
from .located import LocatedDistribution


@dataclass(frozen=True)
class DistanceLaw(RadialLaw):
    """The law of the distance to the centre: the kernel times the area at that distance."""

    manifold: IsotropicManifold
    log_kernel: Callable[..., Tensor]

    @property
    def upper(self) -> float:  # type: ignore[override]
        return self.manifold.injectivity_radius

    def log_weight(self, r: Tensor, *parameters: Tensor) -> Tensor:
        return self.log_kernel(r.square(), *parameters) + self.manifold.log_shell_area(r)


class IsotropicDistribution(LocatedDistribution):
    """A law of the distance, a uniform direction, and the geodesic from ``loc`` that they give.

    A family has the parameter ``loc``, then one or more scalar parameters, and gives
    ``log_kernel``, which falls with distance. Its normaliser, entropy, exact draws and their
    gradients follow. Closed forms may replace ``_distance_law`` and ``_log_density``.
    """

    manifold: IsotropicManifold

    @staticmethod
    @abstractmethod
    def log_kernel(squared_distance: Tensor, *parameters: Any) -> Tensor:
        """The log density up to a term that is constant in space."""

    @property
    def _distance_law(self) -> RadialLaw:
        return DistanceLaw(self.manifold, self.log_kernel)

    def _radial_parameters(self) -> list[Tensor]:
        # Laws of the distance work in float64: their terms can be far larger than their sums.
        return [value.double() for name, value in self._parameters.items() if name != "loc"]

    def _log_density(self, value: Tensor) -> Tensor:
        loc, *parameters = (p.to(value.dtype) for p in self._parameters.values())
        log_kernel = self.log_kernel(self.manifold.squared_distance(loc, value), *parameters)
        log_normalizer = self._distance_law.log_normalizer(*self._radial_parameters())
        return log_kernel - log_normalizer.to(value.dtype)

    def _draw(self, shape: Shape, loc: Tensor, *parameters: Tensor) -> Tensor:
        def place(shape: Shape, loc: Tensor, distance: Tensor) -> Tensor:
            direction = random_direction(shape, self.manifold.dim, loc)
            return self.manifold.from_polar(loc, distance, direction)

        operands = [loc, self._distance_law.rsample(shape, *parameters)]
        return in_blocks(place, shape, operands, [self.event_dim, 0], self.event_shape.numel())

    def _entropy(self) -> Tensor:
        law, parameters = self._distance_law, self._radial_parameters()
        mean_log_kernel = law.expectation(
            lambda r: self.log_kernel(r * r, *parameters), *parameters
        )
        return law.log_normalizer(*parameters) - mean_log_kernel
