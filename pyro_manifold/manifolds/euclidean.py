"""Euclidean space."""

import math
from dataclasses import dataclass

from torch import Tensor

from .base import Dimensioned, IsotropicManifold
from .flat import FlatManifold, log_flat_shell_area


@dataclass(frozen=True, repr=False)
class Euclidean(Dimensioned, FlatManifold, IsotropicManifold):
    """Flat space. A point has shape ``(dim,)``.

    Example:
        >>> Euclidean(2).distance(torch.tensor([0.0, 0.0]), torch.tensor([3.0, 4.0]))
        tensor(5.)
    """

    injectivity_radius = math.inf
    log_volume = math.inf
    remedy = "Put the coordinates on the last axis."

    def project(self, x: Tensor) -> Tensor:
        return x

    def log_shell_area(self, r: Tensor) -> Tensor:
        return log_flat_shell_area(self.dim, r)
