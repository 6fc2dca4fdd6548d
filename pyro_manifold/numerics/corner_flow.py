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
from .corners import Corners, applied

_DURATION = 18.0  # the adjoint decays at a rate near 1, and in the worst cases found at 0.6
_LEAST_RATE = 0.95
_FIRST_STEP = 0.15
_LONGEST_STEP = 1.2
_STABLE_STEP = 2.5  # times the fastest rate
_TIE = 1e-9


@dataclass
class _Path:
    """Each gap shrinks as its depth does, which falls at unit speed to ``knee`` and then decays.

    Its tensors have shape (gaps, 1, laws), and its results have the times on that middle axis.
    """

    corners: Corners
    gaps: Tensor
    depths: Tensor
    knee: Tensor | float

    def at(self, times: Tensor) -> tuple[Tensor, ...]:
        """The gaps' closure and speeds, the corners' speeds, and each kind's Δc · s and ω."""
        scaled = self.depths / self.knee
        excess = scaled + scaled.neg().expm1().neg().log() - times.unsqueeze(-1) / self.knee
        remaining = torch.nn.functional.softplus(excess, threshold=40)
        gaps = self.gaps * (remaining / scaled)
        padded = gaps + _TIE * (1 + self.depths)  # at a tie any ω is exact, and this picks one
        speeds = padded * (excess.sigmoid() / (remaining * self.knee))
        spans, falls = self.corners.spans(padded), applied(self.corners.drops, speeds)
        return self.gaps - gaps, speeds, falls, spans, self.corners.spans(speeds).div_(spans)


def _choose_path(corners: Corners, gaps: Tensor) -> tuple[_Path, float]:
    """The path with the highest knee on which the adjoint decays, and its fastest rate."""
    gaps, depths = (each.T.unsqueeze(1) for each in (gaps, corners.depths(gaps).clamp(min=_TIE)))
    octaves = math.log2(corners.decays[corners.decays > 0].min().item())
    probes, path = torch.linspace(0, _DURATION, 4).to(gaps), _Path(corners, gaps, depths, 1.0)
    if octaves > 1:  # a knee of 1 always serves, but is stiff in large spaces
        knees = 2 ** torch.linspace(0, octaves, math.ceil(octaves) + 1).to(gaps)
        tried = knees.repeat_interleave(gaps.size(-1))
        copies = _Path(corners, gaps.tile(len(knees)), depths.tile(len(knees)), tried)
        *_, falls, spans, ratios = copies.at(probes)
        # The slowest mode is the hop to the nearest corner, damped by the edges that overlap it,
        # as far as mass returns along them.
        damping = applied(corners.damping.unsqueeze(0), ratios / (1 + spans.abs() / tried))[0]
        rates = torch.hypot(falls[corners.nearest], damping).mean(0)
        path.knee = torch.where(rates >= _LEAST_RATE, tried, 1.0).view(len(knees), -1).amax(0)
    *_, falls, _, ratios = path.at(probes)
    return path, (falls + 2 * corners.laplacian(ratios)[0]).nan_to_num(0.0).max().item()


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
        parts.append((closed.permute(2, 0, 1).contiguous(), speeds, falls, ratios))
    forcings = [s.new_zeros(len(falls), 2, *falls.shape[1:]) for *_, falls, _ in parts]
    for index, (diagonals, flows) in enumerate(blocks):
        # How far below the mode each draw lies, for each unit of each gap. Any centre is exact.
        drops = (corners.points[0] - diagonals) @ corners.spread.T
        if index == 0:
            centre = drops.mean(1, keepdim=True)
        for (closed, *_, ratios), forcing in zip(parts, forcings, strict=True):
            forcing[:, 0] += corners.forcing(ratios, ((drops - centre) @ closed).exp_(), flows)

    def systems() -> Iterator[tuple[Tensor, ...]]:
        for (_, speeds, falls, ratios), forcing in zip(parts, forcings, strict=True):
            leaving, coupling = corners.laplacian(ratios)
            diagonal = (centre.permute(2, 1, 0) * speeds).sum(0) - falls.add_(leaving)
            terms = forcing, diagonal.unsqueeze(1), coupling.unsqueeze(2)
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
