"""Laws whose log density is linear in a matrix statistic of the point.

The parameter is a diagonal s between orthogonal axes. Decompositions are detached, and derivatives
come from formulas that hold where entries of s tie or vanish.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .blocks import BLOCK_SIZE, in_blocks
from .corner_flow import flow_gradient
from .corner_masses import corner_masses
from .corners import Corners
from .fast_path import FastPath, Gradients, first_order, replayed, untraced
from .tensors import Shape

MAX_CORNERS = 1024
MAX_CONCENTRATION = 1e10  # where rounding a point to float64 moves its log density by 1e-6
_LEAST_GAP = 1e-6  # balances rounding against truncation in a divided difference
_FLOW_SIZE = 16 * BLOCK_SIZE


class Axes(NamedTuple):
    """A matrix as ``left`` diag(``s``) ``right``ᵀ."""

    left: Tensor
    s: Tensor
    right: Tensor

    def compose(self, diagonal: Tensor) -> Tensor:
        return (self.left * diagonal.unsqueeze(-2)) @ self.right.mT


class Curvature(NamedTuple):
    """The second derivatives of a function of the parameter that depends on s alone.

    ``hessian`` is that in s. ``ratios`` are those along the turns, which are divided differences of
    the gradient, in the form that the law's ``respond`` takes.
    """

    hessian: Tensor
    ratios: tuple[Tensor, ...]


@dataclass(frozen=True)
class LinearLaw(ABC):
    """A family on points of shape (n, p). Its methods take and give float64."""

    n: int
    p: int

    @abstractmethod
    def corners(self, device: torch.device) -> Corners:
        """The graph."""

    @abstractmethod
    def decompose(self, parameter: Tensor) -> Axes:
        """Without a gradient, with s in order, and with NaN in s where the parameter has any."""

    @abstractmethod
    def _curvature(self, s: Tensor, deficit: Tensor, covariance: Tensor) -> Curvature:
        """Of the log normaliser, from the mean and the covariance of the corners below the mode."""

    @abstractmethod
    def respond(self, axes: Axes, curvature: Curvature, change: Tensor) -> Tensor:
        """The second derivative, times a change of the parameter."""

    @abstractmethod
    def _draw(self, axes: Axes, owners: Tensor) -> Tensor:
        """One draw from each of the laws that ``owners`` indexes in a flat batch."""

    @abstractmethod
    def _slopes(self, axes: Axes, draws: Tensor, grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The gradient that turns the axes, and the diagonals and flows of ``flow_gradient``."""

    def masses(self, s: Tensor) -> tuple[Tensor, Tensor]:
        """See ``corner_masses``."""
        return corner_masses(self.corners(s.device), s)

    def _value_and_mean(self, s: Tensor) -> tuple[Tensor, Tensor]:
        points, (below, shares) = self.corners(s.device).points, self.masses(s)
        return below + s @ points[0], shares @ points

    def expand(self, s: Tensor) -> tuple[Tensor, Tensor, Curvature]:
        """As ``masses``, with the mean's fall from the mode for the shares, and the curvature."""
        corners = self.corners(s.device)
        gaps = corners.gaps(s)
        apart = s + (_LEAST_GAP * (1 + corners.depths(gaps)) - gaps).clamp(min=0) @ corners.spread
        (below, shares), deficits = self.masses(apart), corners.points[0] - corners.points
        deficit = shares @ deficits
        covariance = (deficits.T * shares.unsqueeze(-2)) @ deficits
        covariance = covariance - deficit.unsqueeze(-1) * deficit.unsqueeze(-2)
        curvature = self._curvature(apart, deficit, covariance)
        back = (curvature.hessian * (apart - s).unsqueeze(-2)).sum(-1)
        return below + ((deficit + back / 2) * (apart - s)).sum(-1), deficit + back, curvature

    def log_normalizer(self, parameter: Tensor) -> Tensor:
        """Against the uniform probability. Its first and second derivatives are right."""
        return replayed(_LogNormalizer(self), parameter)

    def log_normalizer_and_moment(self, parameter: Tensor) -> tuple[Tensor, Tensor]:
        """Both from one solve, with first derivatives. The second is the mean of the statistic."""

        def compute(parameter: Tensor) -> Tensor:
            axes = self.decompose(parameter)
            value, mean = self._value_and_mean(axes.s)
            return torch.stack(torch.broadcast_tensors(value[..., None, None], axes.compose(mean)))

        def pull_back(parameter: Tensor, _: Tensor, grad: Tensor) -> Tensor:
            axes = self.decompose(parameter)
            return self.respond(axes, self.expand(axes.s)[2], grad)

        value, fixed = untraced(compute, parameter).unbind()
        moment = first_order("A first moment", fixed, parameter, pull_back)
        return value[..., 0, 0] + (moment * (parameter - parameter.detach())).sum((-2, -1)), moment

    def rsample(self, shape: Shape, parameter: Tensor) -> Tensor:
        """Draws with the leading axes ``shape``, with unbiased first derivatives."""

        def block(shape: Shape, *parts: Tensor) -> Tensor:
            batch = parts[1].shape[:-1]
            owners = torch.arange(batch.numel(), device=parts[1].device).view(batch).expand(shape)
            flat = Axes(*(part.reshape(batch.numel(), *part.shape[len(batch) :]) for part in parts))
            return self._draw(flat, owners.reshape(-1)).reshape(*shape, self.n, self.p)

        def draw(parameter: Tensor) -> Tensor:
            if not math.prod(shape):
                return parameter.new_empty((*shape, self.n, self.p))
            return in_blocks(block, shape, self.decompose(parameter), [2, 1, 2], self.n * self.p)

        return first_order("A draw", untraced(draw, parameter), parameter, self.pull_back)

    def pull_back(self, parameter: Tensor, draws: Tensor, grad: Tensor) -> Tensor:
        """The gradient in the parameter of a function of draws, from its gradient in them."""
        if not draws.numel():
            return torch.zeros_like(parameter)
        flat = parameter.reshape(-1, *parameter.shape[-2:])
        own = [axis for axis in range(-parameter.dim(), -2) if parameter.size(axis) > 1]
        draws, grad = (
            each.movedim(own, list(range(len(own)))).reshape(len(flat), -1, self.n, self.p)
            for each in (draws, grad)
        )
        corners = self.corners(flat.device)
        room = max(1, _FLOW_SIZE // (4 * corners.neighbours.numel() + 64 + 4 * self.n * self.p))
        laws = (each.split(max(1, room // draws.size(1))) for each in (flat, draws, grad))
        parts = [self._pull_back(room, *each) for each in zip(*laws, strict=True)]
        return torch.cat(parts).view(parameter.shape)

    def _pull_back(self, room: int, parameter: Tensor, draws: Tensor, grad: Tensor) -> Tensor:
        axes, total = self.decompose(parameter), torch.zeros_like(parameter)

        def blocks() -> Iterator[tuple[Tensor, Tensor]]:
            for part in zip(draws.split(room, 1), grad.split(room, 1), strict=True):
                turning, diagonals, flows = self._slopes(axes, *part)
                total.add_(turning)
                yield diagonals, flows

        along = flow_gradient(self.corners(draws.device), axes.s, blocks())
        return total + axes.compose(along)


@dataclass
class _LogNormalizer(FastPath):
    law: LinearLaw

    def formula(self, parameter: Tensor) -> Tensor:
        axes, change = self.law.decompose(parameter), parameter - parameter.detach()
        below, deficit, curvature = self.law.expand(axes.s)
        top = self.law.corners(parameter.device).points[0]
        slope = axes.compose(top - deficit) + self.law.respond(axes, curvature, change) / 2
        return below + axes.s @ top + (slope * change).sum((-2, -1))

    def forward(self, parameter: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        axes = self.law.decompose(parameter)
        value, mean = self.law._value_and_mean(axes.s)
        return value, (axes.left, mean, axes.right)

    def backward(self, grad: Tensor, needed: Any, *saved: Tensor) -> Gradients:
        left, mean, right = saved
        return (Axes(left, mean, right).compose(mean * grad.unsqueeze(-1)),)


def pairs(values: Tensor, sign: int) -> Tensor:
    """The matrix of vᵢ + ``sign`` vⱼ."""
    return values.unsqueeze(-1).add(values.unsqueeze(-2), alpha=sign)


def off_diagonal(matrix: Tensor) -> Tensor:
    """With zeros on the diagonal, whatever was there."""
    return matrix.masked_fill(torch.eye(matrix.size(-1), dtype=torch.bool, device=matrix.device), 0)
