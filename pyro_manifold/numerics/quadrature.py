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


@constant
def _integration_matrix(count: int, device: torch.device) -> Tensor:
    """Maps a row of weighted values to their interpolant's integral from each node to the end."""
    legendre = np.polynomial.legendre
    nodes, weights = legendre.leggauss(count)
    antiderivatives = legendre.legint(np.linalg.inv(legendre.legvander(nodes, count - 1)), lbnd=1)
    return torch.tensor(legendre.legval(nodes, antiderivatives) / -weights[:, None], device=device)


class Panels:
    """A rule of ``count`` nodes between each two neighbours of ``cuts``, of shape (batch, cuts).

    ``nodes`` has shape (batch, nodes), and ``weights`` (batch, 1, nodes), for several functions.
    """

    def __init__(self, cuts: Tensor, count: int) -> None:
        self.count, self.lengths = count, cuts.diff().unsqueeze(-1)
        nodes, weights = _unit_rule(count, 0, cuts.device)
        self.nodes = torch.addcmul(cuts[:, :-1, None], self.lengths, nodes).flatten(1)
        self.weights = (self.lengths * weights).flatten(1).unsqueeze(1)

    def integral_above(self, weighted: Tensor) -> Tensor:
        """From each node to the last cut, given (batch, functions, nodes) values times weights."""
        panels = weighted.unflatten(-1, (-1, self.count))
        within = panels @ _integration_matrix(self.count, weighted.device)
        if self.lengths.size(1) > 1:
            totals = panels.sum(-1, keepdim=True)
            within = within + (totals.flip(-2).cumsum(-2).flip(-2) - totals)
        return within.flatten(-2)
