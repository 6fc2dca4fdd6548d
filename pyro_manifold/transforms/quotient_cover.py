"""Latents of a quotient, as points of its cover."""

import math

from torch import Tensor
from torch.distributions import Transform

from ..manifolds import QuotientManifold
from ..numerics.fast_path import replayed
from ..numerics.orbit_sums import log_orbit_sum
from ..numerics.tensors import identity, in_double
from .base import ManifoldTransform

_DECAY = 28.0


class QuotientCover(ManifoldTransform[QuotientManifold]):
    """The cover's chart, followed by reduction to the fundamental domain.

    A bijection would cut the space along the domain's sides. This map is many to one instead. Its
    Jacobian includes a wide bump over that bump's sum on the orbit, which shares a point's mass
    among its lifts.
    """

    def __init__(self, manifold: QuotientManifold, chart: Transform) -> None:
        super().__init__(manifold)
        self.chart = chart

    def _call(self, x: Tensor) -> Tensor:
        return self.manifold.project(self.chart(x))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.chart.inv(self.manifold.project(y))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        lift = self.chart(x)
        return self.chart.log_abs_det_jacobian(x, lift) + replayed(self._log_share, lift)

    @in_double
    def _log_share(self, lift: Tensor) -> Tensor:
        group, space = self.manifold.group, self.manifold.group.space
        if space.sign > 0:
            return lift[..., 0] * 0 - math.log(len(group.faces) + 1)
        size = group.radius if group.radius < math.inf else group.growth.spacing
        # A wider hyperbolic bump lets NUTS stray to where the chart is too distorted for its steps.
        scale = math.cosh(size) - 1 if space.sign else 3 * size**2
        origin = space.point(identity(space.size, lift)[0])

        def level(_: Tensor, x: Tensor) -> Tensor:
            return space.embed(x) @ space.form(x.device)[0]

        def log_bump(level: Tensor, scale: Tensor) -> Tensor:
            return -level / scale

        def reach(nearest: Tensor) -> Tensor:
            return space.distance(space.level(nearest) + _DECAY * scale)

        reduced = group.reduce(lift)[0]
        total = log_orbit_sum(
            group, level, log_bump, reach, origin, reduced, origin.new_full((), scale)
        )
        return -level(origin, lift) / scale - total
