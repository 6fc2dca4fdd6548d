"""Searches and decisions that depend on a tensor's values, and still work under ``torch.func``."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .fast_path import is_eager
from .tensors import broadcast

ABSENT = -1e300  # the log of zero, with no NaN in its gradients


def entrywise(
    function: Callable[..., tuple[Tensor, ...]],
    operands: Sequence[Tensor],
    event_dims: Sequence[int],
) -> tuple[Tensor, ...]:
    """Apply a function of plain tensors with one batch axis to broadcast, detached operands.

    The trailing sizes of its results may depend on the values.
    """
    cuts = [operand.dim() - dim for operand, dim in zip(operands, event_dims, strict=True)]
    pairs = list(zip(operands, cuts, strict=True))
    shape = broadcast(**{f"operand {i}": each.shape[:cut] for i, (each, cut) in enumerate(pairs)})
    flat = [
        each.detach().expand((*shape, *each.shape[cut:])).reshape(shape.numel(), *each.shape[cut:])
        for each, cut in pairs
    ]
    results = function(*flat) if is_eager(*flat) else _Entrywise.apply(function, *flat)
    return tuple(result.reshape((*shape, *result.shape[1:])) for result in results)


class _Entrywise(torch.autograd.Function):
    @staticmethod
    def forward(function: Any, *operands: Tensor) -> tuple[Tensor, ...]:
        return function(*(operand.as_subclass(Tensor) for operand in operands))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output)

    @staticmethod
    def vmap(info: Any, axes: Any, function: Any, *operands: Tensor) -> Any:
        stacked = [
            each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
            for each, axis in zip(operands, axes[1:], strict=True)
        ]
        results = _Entrywise.apply(function, *(each.flatten(0, 1) for each in stacked))
        return tuple(each.unflatten(0, stacked[0].shape[:2]) for each in results), 0


def largest(values: Tensor) -> float:
    """The largest finite value or zero, over a ``vmap``'s hidden axes too."""
    if not values.numel():
        return 0.0
    top = values.detach().nan_to_num(0.0, 0.0, 0.0).amax()
    return (top if is_eager(top) else _Largest.apply(top)).item()


class _Largest(torch.autograd.Function):
    @staticmethod
    def forward(values: Tensor) -> Tensor:
        return values.amax()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, axes: Any, values: Tensor) -> Any:
        return _Largest.apply(values), None


def padded(rows: Tensor, owners: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Group rows by their ascending ``owners``, with zeros as padding, and a log mask of that."""
    sizes = owners.bincount(minlength=count)
    slots = torch.arange(len(owners), device=owners.device) - (sizes.cumsum(0) - sizes)[owners]
    groups = rows.new_zeros(count, int(sizes.max()) if len(rows) else 1, *rows.shape[1:])
    log_mask = groups.new_full(groups.shape[:2], ABSENT, dtype=torch.float64)
    groups[owners, slots], log_mask[owners, slots] = rows, 0.0
    return groups, log_mask
