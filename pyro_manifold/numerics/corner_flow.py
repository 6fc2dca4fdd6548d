"""How draws from exp(s · diag X) move when s does.

The equation of the corners' masses π holds point by point, up to a divergence. With ρ the density,
W = ρ π, and R the turns, (diag(c · h) − L) W − W′ = div Σ ω ρ R(π) R. Integrating that against the
adjoint solution, along any path on which it dies out, therefore solves the continuity equation. The
result is an exact velocity at every point, with no Markov chain.

The straight path to zero would weight draws by a far wider law, and give infinite variance. Ours
closes every large gap at one speed, which ends the adjoint while the law has barely changed.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from .blocks import BLOCK_SIZE
from .corners import Corners

_DURATION = 18.0  # the adjoint decays at a rate near 1, and in the worst cases found at 0.6
_LEAST_RATE = 0.95
_FIRST_STEP = 0.15
_LONGEST_STEP = 1.2
_STABLE_STEP = 2.5  # times the fastest rate
_TIE = 1e-9


@dataclass
class _Path:
    """Each gap shrinks as its depth does, which falls at unit speed to ``knee`` and then decays.

    Tensors have the batch on their last axis.
    """

    corners: Corners
    gaps: Tensor
    depths: Tensor
    knee: Tensor

    def at(self, times: Tensor) -> tuple[Tensor, ...]:
        """The gaps' closure and speeds, the corners' speeds, and each kind's Δc · s and ω."""
        scaled, times = self.depths / self.knee, times.view(-1, *[1] * self.knee.dim()) / self.knee
        excess = scaled + scaled.neg().expm1().neg().log() - times
        remaining = torch.logaddexp(excess, excess.new_zeros(()))
        gaps = self.gaps * (remaining / scaled)
        padded = gaps + _TIE * (1 + self.depths)  # at a tie any ω is exact, and this picks one
        speeds = padded * (excess.sigmoid() / (remaining * self.knee))
        falls = self.corners.drops @ torch.stack([speeds, padded])
        first, second = (falls.index_select(-2, end) for end in self.corners.ends)
        span_speeds, spans = first.sub_(second)
        return self.gaps - gaps, speeds, falls[0], spans, span_speeds.div_(spans)


def _choose_path(corners: Corners, gaps: Tensor) -> tuple[_Path, float]:
    """The path with the highest knee on which the adjoint decays, and its fastest rate."""
    depths = corners.depths(gaps).T.clamp(min=_TIE)
    slowest = corners.decays[corners.decays > 0].min().item()
    count = math.ceil(math.log2(slowest)) + 1
    knees = torch.logspace(0, math.log2(slowest), count, 2, dtype=gaps.dtype, device=gaps.device)
    probes = torch.linspace(0, _DURATION, 4, dtype=gaps.dtype, device=gaps.device)
    # The slowest mode is the hop to the nearest corner, damped by the edges that overlap it, as
    # far as mass returns along them.
    nearest = corners.drops[1:].sum(-1).argmin() + 1
    overlaps = corners.points @ corners.points.T
    (first, second), hop = corners.ends, overlaps[0] - overlaps[nearest]
    squares = 2 * (overlaps[0, 0] - overlaps[first, second])
    damping = corners.rates * (hop[first] - hop[second]).square() / (squares * hop[0])
    *_, falls, spans, ratios = _Path(corners, gaps.T, depths, knees.view(-1, 1, 1)).at(probes)
    returning = ratios / (1 + spans.abs() / knees.view(-1, 1, 1))
    rates = torch.hypot(falls[:, :, nearest], damping @ returning).mean(0)
    knee = torch.where(rates >= _LEAST_RATE, knees.unsqueeze(-1), 1.0).amax(0, keepdim=True)
    path = _Path(corners, gaps.T, depths, knee)
    *_, falls, _, ratios = path.at(probes)
    leaving = corners.laplacian(ratios)[0]
    fastest = (falls + 2 * leaving).nan_to_num(0.0).max().item()
    return path, fastest


def _times(fastest: float) -> list[float]:
    """The ends and middles of the steps, from the path's far end back to its start."""
    times = [0.0]
    while (time := times[-1]) < _DURATION:
        step = min(_FIRST_STEP * math.exp(time / 4), _LONGEST_STEP, _STABLE_STEP / max(fastest, 1))
        times += [time + step / 2, time + step]
    return times[::-1]


def flow_gradient(corners: Corners, s: Tensor, blocks: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """The gradient in ``s`` of a sum over draws, each of which moves with the exact velocity.

    Args:
        corners: the graph.
        s: of shape (laws, entries).
        blocks: for each block of draws, diag X of shape (laws, draws, entries), and the flows that
            ``corners.forcing`` takes: the slope of each corner's mass along each turn, times that
            of the function to be differentiated.
    """
    path, fastest = _choose_path(corners, corners.gaps(s))
    times = _times(fastest)
    count = max(1, BLOCK_SIZE // (corners.width * len(s)))
    parts = []
    for part in s.new_tensor(times).split(count):
        closed, speeds, falls, _, ratios = path.at(part)
        parts.append((closed.permute(2, 1, 0), speeds, falls, ratios))
    forcings, centre = s.new_zeros(len(times), 2, len(corners.points), len(s)), None
    for diagonals, flows in blocks:
        # How far below the mode each draw lies, for each unit of each gap. Any centre is exact.
        drops = (corners.points[0] - diagonals) @ corners.spread.T
        centre = drops.mean(1, keepdim=True) if centre is None else centre
        for (closed, *_, ratios), forcing in zip(parts, forcings.split(count), strict=True):
            forcing[:, 0] += corners.forcing(ratios, ((drops - centre) @ closed).exp_(), flows)

    def systems(centre: Tensor) -> Iterator[tuple[Tensor, ...]]:
        for (_, speeds, falls, ratios), forcing in zip(parts, forcings.split(count), strict=True):
            leaving, coupling = corners.laplacian(ratios)
            diagonal = (centre * speeds).sum(1, keepdim=True) - falls - leaving
            yield from zip(forcing, diagonal, coupling, strict=True)

    def slope(y: Tensor, forcing: Tensor, diagonal: Tensor, coupling: Tensor) -> Tensor:
        return corners.inflow(coupling, y).add_(forcing).addcmul_(diagonal, y)

    # Beside the forced solution runs a free one, which forgets its start and ends as the masses.
    assert centre is not None
    stream, y = systems(centre[:, 0].T), s.new_zeros(2, len(corners.points), len(s))
    end, y[1, 0] = next(stream), 1.0
    for later, earlier in zip(times[::2], times[2::2], strict=False):  # Runge-Kutta, of order 4
        step, start, middle, end = later - earlier, end, next(stream), next(stream)
        first = slope(y, *start)
        second = slope(y.add(first, alpha=step / 2), *middle)
        third = slope(y.add(second, alpha=step / 2), *middle)
        fourth = slope(y.add(third, alpha=step), *end)
        y.add_(second.add_(third), alpha=step / 3).add_(first.add_(fourth), alpha=step / 6)
    forced, free = y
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
