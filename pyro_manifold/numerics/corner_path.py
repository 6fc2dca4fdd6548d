"""The path in s along which ``corner_flow`` integrates, and its steps.

Any path on which the adjoint dies out is exact. The straight one to zero would weight draws by a
far wider law, and give infinite variance. This one closes every large gap at one speed, which ends
the adjoint while the law has barely changed.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .corners import Corners, SignCorners, applied
from .hermitian import eigenvalues

_DURATION = 18.0  # between signs the adjoint decays at a rate near 1, and at worst at about 0.7
_DECAY = 16.0
_MAX_PROBES = 100
_LEAST_RATE = 0.95
_FIRST_STEP = 0.15
_LONGEST_STEP = 1.2
_STABLE_STEP = 2.5  # times the fastest rate
_TIE = 1e-9


@dataclass
class Path:
    """Each gap's depth falls at unit speed to ``knee``, and then decays.

    Between signs, that fixes each gap as a difference of two depths. Between subsets such gaps
    would barely move, and a crowd of tied corners that holds the mass would not mix, so there each
    gap shrinks in proportion to its depth.

    Its tensors have shape (gaps, 1, laws), and its results have the times on that middle axis.
    """

    corners: Corners
    gaps: Tensor
    depths: Tensor
    knee: Tensor | float

    def at(self, times: Tensor) -> tuple[Tensor, ...]:
        """The gaps' closure and speeds, the corners' speeds, and ω for each kind of edge."""
        pad = _TIE * (1 + self.depths)  # at a tie any ω is exact, and this picks one
        depths = self.depths + pad
        width = depths
        if isinstance(self.corners, SignCorners):
            width = (self.gaps + pad) * self.corners.steps.view(-1, 1, 1)
        scaled = torch.stack([depths, (depths - width).clamp(min=0)]) / self.knee
        excess = scaled + scaled.neg().expm1().neg().log() - times.unsqueeze(-1) / self.knee
        remaining = torch.sub(*torch.nn.functional.softplus(excess, threshold=40)) * self.knee
        gaps = self.gaps * (remaining / width)
        padded = gaps + pad
        speeds = padded * (torch.sub(*excess.sigmoid()) / remaining)
        spans, falls = self.corners.spans(padded), applied(self.corners.drops, speeds)
        return self.gaps - gaps, speeds, falls, self.corners.spans(speeds).div_(spans)


def choose_path(corners: Corners, s: Tensor, centre: Tensor) -> tuple[Path, list[float]]:
    """The path, and the ends and middles of its steps, from the far end back to s.

    The equation's rates are measured from a point with the drops ``centre``, shaped as the gaps.
    """
    gaps = corners.gaps(s)
    path = Path(corners, gaps.T.unsqueeze(1), corners.depths(gaps).T.unsqueeze(1), 1.0)
    slowest = corners.decays[corners.decays > 0].min().item()
    if slowest > 2:  # a knee of 1 always serves, but is stiff in large spaces
        path.knee = _highest_knee(path, math.log2(slowest))
    duration = _DURATION if isinstance(corners, SignCorners) or slowest <= 2 else _duration(path)
    _, speeds, falls, ratios = path.at(torch.linspace(0, duration, 6).to(s))
    rates = corners.largest_decay(falls, ratios) - (centre * speeds).sum(0)
    fastest = rates.nan_to_num(0.0).max().item()
    times, longest = [0.0], min(_LONGEST_STEP, _STABLE_STEP / max(fastest, 1))
    while (time := times[-1]) < duration:
        step = min(_FIRST_STEP * math.exp(min(time, _DURATION) / 4), longest)
        times += [time + step / 2, time + step]
    return path, times[::-1]


def _highest_knee(path: Path, octaves: float) -> Tensor:
    """The highest at which an estimate of the adjoint's rate of decay is near 1."""
    corners, count = path.corners, math.ceil(octaves) + 1
    knees = (
        (2 ** torch.linspace(0, octaves, count)).to(path.gaps).repeat_interleave(path.gaps.size(-1))
    )
    copies = Path(corners, path.gaps.tile(count), path.depths.tile(count), knees)
    closed, _, falls, ratios = copies.at(torch.linspace(0, _DURATION, 4).to(knees))
    spans = corners.spans(copies.gaps - closed)
    # The slowest mode is the hop to the nearest corner, damped by the edges that overlap it, as far
    # as mass returns along them.
    damping = applied(corners.damping.unsqueeze(0), ratios / (1 + spans.abs() / knees))[0]
    rates = torch.hypot(falls[corners.nearest], damping).mean(0)
    return torch.where(rates >= _LEAST_RATE, knees, 1.0).view(count, -1).amax(0)


def _duration(path: Path) -> float:
    """The time in which the adjoint dies out, from the spectrum of its equation.

    Where an eigenvalue stands about n / 2 above the rest, mass passes slowly between its corner and
    the crowd of others, at a rate of order 1 / √n that the estimate for the knee does not see.
    """
    corners, time, step = path.corners, 0.0, _DECAY / 4
    left = torch.full_like(path.gaps[0, 0], _DECAY)
    for _ in range(_MAX_PROBES):
        *_, falls, ratios = path.at(left.new_tensor([time + step / 2]))
        rates = (ratios[:, 0].T * corners.rates)[:, corners.kinds]
        matrix = (-falls[:, 0].T - rates.sum(-1)).diag_embed()
        values = eigenvalues(matrix.scatter_(-1, corners.neighbours.expand_as(rates), rates))
        decay = (values[:, -1] - values[:, -2]).nan_to_num(_DECAY)
        remaining = (left / decay).max().item()
        if remaining <= step * 1.25:
            return time + max(remaining, 0.0)
        left, time, step = left - decay * step, time + step, min(2 * step, 4 / decay.min().item())
    raise RuntimeError(f"The gradient of a draw did not converge in {_MAX_PROBES} stages.")
