"""Sums of squared angles, of a rotation and between two subspaces, in float64.

Each angle comes from its sine and its cosine, as singular values, and so is accurate at both ends
of its range. The gradient is the logarithm map.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .blocks import in_blocks
from .fast_path import FastPath, Gradients
from .orthogonal import rotation_log
from .tensors import Shape, identity


def _sum_of_squares(sines: Tensor, cosines: Tensor) -> Tensor:
    def block(_: Shape, sines: Tensor, cosines: Tensor) -> Tensor:
        rises, runs = (torch.linalg.svdvals(a.nan_to_num(0.0, 0.0, 0.0)) for a in (sines, cosines))
        poison = 0 * sines.sum((-2, -1))  # NaN where LAPACK would have raised
        return torch.atan2(rises, runs.flip(-1)).square().sum(-1) + poison

    width = sines.shape[-2:].numel()
    return in_blocks(block, sines.shape[:-2], [sines, cosines], [2, 2], width, threaded=True)


class SquaredRotationAngles(FastPath):
    """‖log R‖² / 2. The gradient holds along the rotations only."""

    def evaluate(self, rotation: Tensor) -> Tensor:
        eye = identity(rotation.size(-1), rotation)
        return 2 * _sum_of_squares(rotation - eye, rotation + eye)  # each half angle comes twice

    def forward(self, rotation: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        log = rotation_log(rotation)
        return log.square().sum((-2, -1)) * 0.5, (rotation, log)

    def backward(self, grad: Tensor, needed: Any, rotation: Tensor, log: Tensor) -> Gradients:
        return (rotation @ log * grad[..., None, None],)


@dataclass
class SquaredSubspaceAngles(FastPath):
    """For orthonormal bases, given their logarithm map. The gradient holds along such bases."""

    log: Callable[[Tensor, Tensor], Tensor]

    def evaluate(self, x: Tensor, y: Tensor) -> Tensor:
        overlap = x.mT @ y
        return _sum_of_squares(y - x @ overlap, overlap)

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        log = self.log(x, y)
        return log.square().sum((-2, -1)), (x, y, log)

    def backward(self, grad: Tensor, needed: Any, x: Tensor, y: Tensor, log: Tensor) -> Gradients:
        grad = grad[..., None, None] * -2.0
        return grad * log if needed[0] else None, grad * self.log(y, x) if needed[1] else None
