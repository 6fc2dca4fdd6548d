"""How draws from exp(s · diag X) move when s does.

The equation of the corners' masses π holds point by point, up to a divergence. With ρ the density,
W = ρ π, and R the turns, (diag(c · h) − L) W − W′ = div Σ ω ρ R(π) R. Integrating that against the
adjoint solution, along any path on which it dies out, therefore solves the continuity equation. The
result is an exact velocity at every point, with no Markov chain.
"""

from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor

from .blocks import BLOCK_SIZE
from .corner_path import choose_path
from .corners import Corners

_KEPT_PARTS = 32  # of the path; the others are computed again, to bound the memory


def flow_gradient(corners: Corners, s: Tensor, blocks: Iterator[tuple[Tensor, Tensor]]) -> Tensor:
    """The gradient in ``s`` of a sum over draws, each of which moves with the exact velocity.

    Args:
        corners: the graph.
        s: of shape (laws, entries).
        blocks: for each block of draws, diag X of shape (laws, draws, entries), and the flows that
            ``corners.forcing`` takes: the slope of each corner's mass along each turn, times that
            of the function to be differentiated.
    """

    def drops_of(diagonals: Tensor) -> Tensor:
        """How far below the mode each draw lies, for each unit of each gap."""
        return (corners.points[0] - diagonals) @ corners.spread.T

    # Any centre is exact. One among the draws keeps the solution from growing or shrinking.
    opening = next(blocks)
    centre = drops_of(opening[0]).mean(1, keepdim=True).permute(2, 1, 0)
    path, times = choose_path(corners, s, centre)
    groups = s.new_tensor(times).split(max(1, BLOCK_SIZE // (corners.width * len(s))))
    kept = [path.at(group) for group in groups[:_KEPT_PARTS]]

    def parts() -> Iterator[tuple[tuple[Tensor, ...], Tensor]]:
        return zip(chain(kept, map(path.at, groups[_KEPT_PARTS:])), forcings, strict=True)

    forcings = [s.new_zeros(len(corners.points), len(group), len(s)) for group in groups]
    for diagonals, flows in chain([opening], blocks):
        drops = drops_of(diagonals) - centre.permute(2, 1, 0)
        for (closed, *_, ratios), forcing in parts():
            weights = (drops @ closed.permute(2, 0, 1).contiguous()).exp_()
            forcing += corners.forcing(ratios, weights, flows)

    def systems() -> Iterator[tuple[Tensor, ...]]:
        for (_, speeds, falls, ratios), forcing in parts():
            leaving, coupling = corners.laplacian(ratios)
            diagonal = (centre * speeds).sum(0) - falls.add_(leaving)
            both = torch.nn.functional.pad(forcing.unsqueeze(1), (0, 0, 0, 0, 0, 1))
            terms = both, diagonal.unsqueeze(1), coupling.unsqueeze(2)
            yield from zip(*(each.unbind(-2) for each in terms), strict=True)

    def slope(y: Tensor, forcing: Tensor, diagonal: Tensor, coupling: Tensor) -> Tensor:
        return corners.inflow(coupling, y).add_(forcing).addcmul_(diagonal, y)

    # Beside the forced solution runs a free one, which forgets its start and ends as the masses.
    stream, y = systems(), s.new_zeros(len(corners.points), 2, len(s))
    end, y[0, 1] = next(stream), 1.0
    for later, earlier in zip(times[::2], times[2::2], strict=False):  # Runge-Kutta, of order 4
        step, start, middle, end = later - earlier, end, next(stream), next(stream)
        first = slope(y, *start)
        second = slope(y.add(first, alpha=step / 2), *middle)
        third = slope(y.add(second, alpha=step / 2), *middle)
        fourth = slope(y.add(third, alpha=step), *end)
        y.add_(second.add_(third), alpha=step / 3).add_(first.add_(fourth), alpha=step / 6)
    forced, free = y.unbind(1)
    return (free * (forced.sum(0) / free.sum(0)) - forced).T @ (corners.points[0] - corners.points)


def turn_rate(gap: Tensor, height: Tensor, square: Tensor, size: int) -> Tensor:
    """How fast a draw turns in a plane as the parameter's entry across that plane grows.

    On the turn's orbit the density is exp(``gap`` × ``height``), and ``square`` is the squared
    radius. Turning the mode would cost 1 / gap. Taking a constant off the flux leaves it exact, and
    this one, near the log normaliser on a sphere in ``size`` dimensions, keeps it finite at ties.
    """
    lift = height + gap * square / ((gap.square() * square + size**2).sqrt() + size)
    exponent = -gap * lift
    return -lift * torch.where(exponent == 0, 1.0, exponent.expm1() / exponent)
