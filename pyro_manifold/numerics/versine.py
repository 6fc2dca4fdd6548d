"""One minus the cosine of the angle between vectors of nearly unit length.

The naive 1 − x·y has an absolute error of one rounding, which a concentration of 1e8 turns into
whole nats in float32. Half the squared chord between the normalised vectors does not cancel.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .fast_path import FastPath, Gradients, is_eager
from .tensors import dot, norm, promote

_PAIRWISE_ABOVE = 2**14  # numbers in the broadcast difference
_SHORT_ROW = 16


def versine(x: Tensor, y: Tensor) -> Tensor:
    """1 − cos of the angle between ``x`` and ``y``, over the last axis, with broadcasting."""
    if x.dtype != y.dtype:
        x, y = promote(x, y)
    if is_eager(x, y) and x.numel() * y.numel() > _PAIRWISE_ABOVE * x.size(-1):
        rank = max(x.dim(), y.dim()) - 1
        x_shape, y_shape = ((1,) * (rank + 1 - t.dim()) + t.shape[:-1] for t in (x, y))
        # Each batch axis belongs to one side alone, as with data against mixture components.
        if all(1 in sizes for sizes in zip(x_shape, y_shape, strict=True)):
            if x.numel() < y.numel():
                x, y, x_shape, y_shape = y, x, y_shape, x_shape
            pairs = _PAIRWISE(x.reshape(-1, x.size(-1)), y.reshape(-1, y.size(-1)))
            interleaved = [axis for i in range(rank) for axis in (i, rank + i)]
            shape = [math.prod(sizes) for sizes in zip(x_shape, y_shape, strict=True)]
            return pairs.view(y_shape + x_shape).permute(interleaved).reshape(shape)
    return _ELEMENTWISE(x, y)


class _Elementwise(FastPath):
    def formula(self, x: Tensor, y: Tensor) -> Tensor:
        return (x / norm(x) - y / norm(y)).square().sum(-1) / 2

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        x_length, y_length = norm(x), norm(y)
        chord = torch.addcdiv(x / x_length, y, y_length, value=-1)
        result = (chord * chord).sum(-1).mul_(0.5)
        return result, (x, y, x_length, y_length, chord, result)

    def backward(self, grad: Tensor, needed: Any, *saved: Tensor) -> Gradients:
        x, y, x_length, y_length, chord, result = saved
        grad, inward = grad.unsqueeze(-1), result.unsqueeze(-1)
        return (
            torch.addcmul(chord, inward / x_length, x, value=-1).mul_(grad / x_length)
            if needed[0]
            else None,
            torch.addcmul(chord, inward / y_length, y).mul_(-grad / y_length)
            if needed[1]
            else None,
        )


class _Pairwise(FastPath):
    """Each of k rows of ``y`` against each of n rows of ``x``, in memory k·n and not k·n·d."""

    def formula(self, x: Tensor, y: Tensor) -> Tensor:
        return _ELEMENTWISE.formula(x, y.unsqueeze(1))

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        y_length = norm(y)
        y = y / y_length
        if x.size(1) < _SHORT_ROW:
            # vector_norm is slow on short rows, so measure them from the origin in the same pass.
            with_origin = torch.cat([y, torch.zeros_like(y[:1])])
            chord, x_length = _distances(with_origin, x).split([len(y), 1])
        else:
            chord, x_length = _distances(y, x), norm(x).T
        # By the law of cosines, which saves normalising a copy of x.
        excess = x_length - 1.0
        chord.mul_(chord).addcmul_(excess, excess, value=-1)
        result = torch.addcdiv(x.new_zeros(()), chord, x_length, value=0.5, out=chord)
        return result, (x, y, x_length.T, y_length)

    def backward(self, grad: Tensor, needed: Any, *saved: Tensor) -> Gradients:
        x, y, x_length, y_length = saved
        grad_x = grad_y = None
        if needed[0]:
            grad_x = _turn(grad.T @ y, x / x_length, x_length)
        if needed[1]:
            grad_y = _turn((grad / x_length.T) @ x, y, y_length)
        return grad_x, grad_y


def _distances(y: Tensor, x: Tensor) -> Tensor:
    return torch.cdist(y, x, compute_mode="donot_use_mm_for_euclid_dist")


def _turn(pull: Tensor, unit: Tensor, length: Tensor) -> Tensor:
    """The gradient of −pull · v / ‖v‖ at v = ``length`` × ``unit``."""
    return (dot(pull, unit) * unit - pull) / length


_ELEMENTWISE = _Elementwise()
_PAIRWISE = _Pairwise()
