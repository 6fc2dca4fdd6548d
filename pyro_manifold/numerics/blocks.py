"""Evaluation of large batches a block at a time, so that temporaries stay small and in cache."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from .fast_path import is_eager
from .tensors import Shape

BLOCK_SIZE = 2**18  # numbers in the largest temporary


def in_blocks(
    function: Callable[..., Tensor],
    shape: Shape,
    operands: Sequence[Tensor],
    event_dims: Sequence[int] | None = None,
    width: int = 1,
) -> Tensor:
    """Compute ``function(shape, *operands)``, whose result has leading axes ``shape``.

    Args:
        function: treats the entries of the batch independently.
        shape: the batch shape, to which the operands' leading axes broadcast.
        operands: tensors, of which each call gets the matching part.
        event_dims: the number of trailing axes of each operand that are not batch axes.
        width: the numbers that ``function`` holds at once for each entry.
    """
    entries = max(1, BLOCK_SIZE // width)
    if math.prod(shape) <= entries or not is_eager(*operands):
        return function(shape, *operands)
    dims = event_dims or [0] * len(operands)
    result = None
    for tile in _tiles(shape, entries):
        parts = (_part(operand, tile, dim) for operand, dim in zip(operands, dims, strict=True))
        block = function(tuple(axis.stop - axis.start for axis in tile), *parts)
        if result is None:
            result = block.new_empty((*shape, *block.shape[len(shape) :]))
        result[tile] = block
    assert result is not None
    return result


def _tiles(shape: Shape, entries: int) -> Iterator[tuple[slice, ...]]:
    cuts: list[list[slice]] = []
    for size in reversed(shape):
        step = min(size, entries)
        entries //= step
        cuts.insert(0, [slice(at, min(at + step, size)) for at in range(0, size, step)])
    return itertools.product(*cuts)


def _part(operand: Tensor, tile: tuple[slice, ...], event_dim: int) -> Tensor:
    sizes = operand.shape[: operand.dim() - event_dim]
    axes = zip(tile[len(tile) - len(sizes) :], sizes, strict=True)
    return operand[tuple(slice(None) if size == 1 else axis for axis, size in axes)]
