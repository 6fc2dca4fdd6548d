"""The heat kernel of a quotient, as the sum of its cover's over the orbit of a point."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from .blocks import in_blocks
from .entrywise import largest
from .fast_path import replayed
from .heat_profile import HeatProfile
from .radial import NEGLIGIBLE
from .tensors import Shape, broadcast

TRUNCATION = 1e-10  # the most that the images left out add, relative to the sum
_GRID = 256


@dataclass(frozen=True)
class Growth:
    """A bound on the points of an orbit within a distance: they are centres of disjoint balls.

    Args:
        spacing: the least distance between two of them.
        dim: of the space in which the balls are packed, which for a cyclic group is a line.
        hyperbolic: whether that space is the hyperbolic plane, or else flat.
    """

    spacing: float
    dim: int
    hyperbolic: bool = False

    def log_count(self, r: np.ndarray) -> np.ndarray:
        """The log of the bound."""
        half = self.spacing / 2
        if self.hyperbolic:
            return r + half - 2 * math.log(2 * math.sinh(half / 2))
        return self.dim * np.log1p(r / half)


def reach(profile: HeatProfile, growth: Growth, nearest: float, time: float) -> float:
    """A distance past which images do not matter, if one is within ``nearest``, up to ``time``."""
    if profile.sign > 0:
        return math.pi
    octaves = math.ceil(16 * math.log2(max(time, 1e-300) / growth.spacing**2)) / 16
    steps = math.ceil(16 * nearest / growth.spacing) / 16
    return _reach(profile.sign, growth, steps * growth.spacing, 2**octaves * growth.spacing**2)


@lru_cache(1024)
def _reach(sign: int, growth: Growth, nearest: float, time: float) -> float:
    drift = 2 * time * growth.hyperbolic
    length = drift + math.sqrt(8 * time * NEGLIGIBLE)
    extra = np.linspace(0, 1, _GRID) * (length if drift or not sign else min(length, 200))
    # The kernel at r over that at the nearest image is at most this.
    log_ratio = extra * (extra + 2 * nearest) / (-4 * time) - sign * (np.log1p(extra) - extra / 2)
    log_ratio = np.minimum(log_ratio, 0.0)
    shells = np.exp(np.minimum(log_ratio[:-1] + growth.log_count(nearest + extra[1:]), 700.0))
    tails = np.cumsum((shells * -np.expm1(np.diff(log_ratio)))[::-1])[::-1]
    return nearest + float(extra[np.count_nonzero(tails > TRUNCATION)])


def log_wrapped(
    log_kernel: Callable[[Tensor, Tensor], Tensor],
    separations: Tensor,
    time: Tensor,
    log_mask: Tensor | None = None,
) -> Tensor:
    """The log sum of a kernel over images, whose separations are on the first axis."""
    terms = log_kernel(separations, time)
    terms = terms if log_mask is None else terms + log_mask
    # logsumexp is slow on terms that underflow.
    top = terms.detach().amax(0)
    return (terms - top).clamp(min=-100.0).exp().sum(0).log() + top


def circle_mixing_time(period: float) -> float:
    """From here on, the law on a circle is uniform to rounding."""
    return NEGLIGIBLE * (period / (2 * math.pi)) ** 2


def log_circle_heat(period: float, angle: Tensor, time: Tensor) -> Tensor:
    """The log kernel of a circle, for angles within half a period of zero."""
    return replayed(partial(_around, period), angle, time.clamp(max=circle_mixing_time(period)))


def _around(period: float, angle: Tensor, time: Tensor) -> Tensor:
    line = HeatProfile(1, 0)
    count = int(reach(line, Growth(period, 1), period / 2, largest(time)) / period + 0.5)
    turns = period * torch.arange(-count, count + 1, dtype=angle.dtype, device=angle.device)

    def block(shape: Shape, angle: Tensor, time: Tensor) -> Tensor:
        images = angle + turns.view(-1, *[1] * len(shape))
        return log_wrapped(line.of_square, images.square(), time)

    shape = broadcast(angle=angle.shape, time=time.shape)
    return in_blocks(block, shape, [angle, time], width=len(turns))


def log_projective_heat(profile: HeatProfile, square: Tensor, time: Tensor) -> Tensor:
    """The log kernel of a unit sphere with opposite points joined, at a squared distance."""
    square = square.expand(broadcast(distance=square.shape, time=time.shape))
    r, chord = square.detach().sqrt(), profile.separation(square)

    def log_kernel(chords: Tensor, time: Tensor) -> Tensor:
        return profile.of_separation(torch.stack([r, math.pi - r]), chords, time)

    # The far image's squared distance has a corner at the centre, but its chord has none.
    return log_wrapped(log_kernel, torch.stack([chord, 4 - chord]), time)
