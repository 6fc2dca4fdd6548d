"""Evaluation of large batches a block at a time, so that temporaries stay small and in cache."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from .fast_path import is_eager, needs_graph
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

    A graph would keep every block's temporaries, so operands that need one are not split.

    Args:
        function: treats the entries of the batch independently.
        shape: the batch shape, to which the operands' leading axes broadcast.
        operands: tensors, of which each call gets the matching part.
        event_dims: the number of trailing axes of each operand that are not batch axes.
        width: the numbers that ``function`` holds at once for each entry.
    """
    entries = max(1, BLOCK_SIZE // width)
    if not is_eager(*operands) or math.prod(shape) <= entries or needs_graph(*operands):
        return function(shape, *operands)
    # glibc keeps free heap up to twice the largest block it has seen freed. Without this one, it
    # returns each block's temporaries to the system and faults them in again, a third of the time.
    torch.empty(8 * BLOCK_SIZE, dtype=torch.float64, device="cpu")
    dims = event_dims or [0] * len(operands)
    result = None
    for tile in _tiles(shape, entries):
        parts = (_part(operand, tile, dim) for operand, dim in zip(operands, dims, strict=True))
        block = function(tuple(axis.stop - axis.start for axis in tile), *parts)
        if not is_eager(block):  # from a tensor that function holds; a copy would lose its type
            return function(shape, *operands)
        if result is None:
            result = _allocate((*shape, *block.shape[len(shape) :]), block)
        result[tile] = block
    assert result is not None
    return result


def _allocate(shape: Shape, like: Tensor) -> Tensor:
    if not like.is_cpu:
        return like.new_empty(shape)
    # NumPy asks the system for huge pages, which are several times faster to fill the first time.
    return torch.from_numpy(np.empty(shape, like.detach().numpy().dtype))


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
