"""Learned points of a compact manifold, stored as vectors of the space around it."""

import torch
from torch import Tensor
from torch.distributions import Transform

from ..manifolds import CompactManifold, Manifold
from ..numerics.fast_path import is_eager
from ..numerics.random import standard_normal
from ..numerics.tensors import first_failure
from .base import ManifoldTransform
from .density import density_transform

_START_SCATTER = 0.05


def parameter_transform(manifold: Manifold) -> Transform:
    """What ``transform_to`` returns."""
    if isinstance(manifold, CompactManifold):
        return Projection(manifold)
    return density_transform(manifold)


class Projection(ManifoldTransform[CompactManifold]):
    """The nearest point of the manifold. It has no seam or pole for an optimiser to meet.

    Every point is equally near to zero, so zero gives a random one. Pyro's default initialisers
    ask for the image of zero, and mixture components that start at one point never part. The
    points lie around the centre of the density transform, since a Gaussian guide that starts
    elsewhere can stall behind a chart's pole.
    """

    @property
    def free_shape(self) -> torch.Size:
        return self.manifold.ambient_shape

    def _call(self, x: Tensor) -> Tensor:
        if not x.requires_grad and is_eager(x) and not x.any():
            chart = density_transform(self.manifold)
            noise = standard_normal(chart.inverse_shape(self.forward_shape(x.shape)), x)
            return chart(_START_SCATTER * noise)
        return self.manifold.from_ambient(x)

    def _inverse(self, y: Tensor) -> Tensor:
        self.manifold.check_shape("The initial value", y)
        x = self.manifold.to_ambient(y)
        if is_eager(x) and not x.isfinite().all():
            label, _ = first_failure("value", x.isfinite().flatten(-len(self.free_shape)).all(-1))
            raise ValueError(
                f"The initial {label} is zero or not finite, so no point of {self.manifold} is "
                "nearest to it. Start from a point of the manifold."
            )
        return x
