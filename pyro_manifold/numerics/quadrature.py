"""Gauss-Legendre quadrature over a batch of intervals."""

import numpy as np
import torch
from torch import Tensor

from .fast_path import constant


@constant
def _unit_rule(count: int, batch_dim: int, device: torch.device) -> tuple[Tensor, Tensor]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    shape = (count,) + (1,) * batch_dim
    return (
        torch.tensor((nodes + 1) / 2, device=device).view(shape),
        torch.tensor(weights / 2, device=device).view(shape),
    )


def gauss_legendre(start: Tensor, length: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Nodes from ``start`` to ``start + length`` on a new first axis, and weights that sum to 1.

    The weighted sum of a function's values is its mean; times ``length``, its oriented integral.
    """
    nodes, weights = _unit_rule(count, max(start.dim(), length.dim()), length.device)
    return torch.addcmul(start, nodes, length), weights
