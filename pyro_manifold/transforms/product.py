"""A transform for each factor of a product."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.distributions import Transform

from ..manifolds import Manifold, Product
from ..manifolds.product import join_last, split_last
from .base import ManifoldTransform


class ProductTransform(ManifoldTransform[Product]):
    """Applies ``choose(factor)`` to each factor's share of one vector."""

    def __init__(self, manifold: Product, choose: Callable[[Manifold], Transform]) -> None:
        super().__init__(manifold)
        self.parts = [choose(factor) for factor in manifold.factors]
        pairs = zip(self.parts, manifold.factors, strict=True)
        self.shapes = [torch.Size(part.inverse_shape(f.event_shape)) for part, f in pairs]

    @property
    def free_shape(self) -> torch.Size:
        return torch.Size([sum(shape.numel() for shape in self.shapes)])

    def _call(self, x: Tensor) -> Tensor:
        pairs = zip(self.parts, split_last(x, self.shapes), strict=True)
        return self.manifold.join(*(part(free) for part, free in pairs))

    def _inverse(self, y: Tensor) -> Tensor:
        pairs = zip(self.parts, self.manifold.split(y), strict=True)
        return join_last([part.inv(point) for part, point in pairs], self.shapes)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        triples = zip(self.parts, split_last(x, self.shapes), self.manifold.split(y), strict=True)
        return torch.stack([part.log_abs_det_jacobian(*pair) for part, *pair in triples]).sum(0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProductTransform) and other.parts == self.parts

    __hash__ = ManifoldTransform.__hash__
