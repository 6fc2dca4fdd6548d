"""Piecewise polynomial tables of smooth functions on the half-line."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import torch
from torch import Tensor

_DEGREE = 7


def tabulate(
    function: Callable[[Tensor], Tensor], cells: int, tail_slopes: tuple[float, ...]
) -> Tensor:
    """Interpolate functions on the cells [0, 1], [1, 2], …, and continue them as straight lines.

    Args:
        function: maps a float64 tensor to the functions' values, stacked on a new last axis.
        cells: the number of unit cells.
        tail_slopes: each function's slope past the last cell.

    Returns:
        Coefficients in the offset from a cell's start, of shape (functions, powers, cells + 1).
    """
    # Chebyshev-Lobatto nodes include both ends of a cell, so the pieces join up.
    offsets = (1 - np.cos(np.linspace(0, np.pi, _DEGREE + 1))) / 2
    values = function(torch.from_numpy(offsets[:, None] + np.arange(cells))).movedim(-1, 0).numpy()
    powers = np.vander(offsets[1:], _DEGREE + 1, increasing=True)[:, 1:]
    table = np.zeros((len(tail_slopes), _DEGREE + 1, cells + 1))
    table[:, 0, :-1] = values[:, 0]
    table[:, 1:, :-1] = np.linalg.solve(powers, values[:, 1:] - values[:, :1])
    table[:, 0, -1] = values[:, -1, -1]
    table[:, 1, -1] = tail_slopes
    return torch.from_numpy(table)


def interpolate(table: Tensor, position: Tensor) -> Tensor:
    """Evaluate a table at positions ≥ 0, with the functions on a new last axis.

    Differentiable, and free of branches on the positions, so a trace of it holds everywhere.
    """
    flat = position.reshape(-1)
    cell = flat.long().clamp(0, table.size(-1) - 1)
    offset = flat - cell
    *lower, value = table.gather(-1, cell.expand(*table.shape[:2], -1)).unbind(1)
    for coefficient in reversed(lower):
        value = torch.addcmul(coefficient, value, offset)
    return value.T.view(*position.shape, table.size(0))


def interpolate_number(table: Tensor, position: float) -> list[float]:
    """``interpolate`` at one finite position, in Python floats, which is several times faster."""
    cell = min(int(position), table.size(-1) - 1)
    offset, rows = position - cell, table[..., cell].tolist()
    return [reduce(lambda value, c: value * offset + c, reversed(row)) for row in rows]
