"""How far Brownian motion has gone on a sphere or a hyperbolic space."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .fast_path import is_eager, needs_graph
from .heat_profile import HeatProfile
from .radial import RadialLaw
from .random import rejection_by_law, uniform
from .roots import Roots
from .tensors import Shape

_WINDOW = 14.0  # widths


@dataclass(frozen=True)
class HeatDistance(RadialLaw):
    """The law of that distance, in dimension 2 or more. Its parameter is the time."""

    profile: HeatProfile
    node_count = 128

    @property
    def upper(self) -> float:  # type: ignore[override]
        return math.pi if self.profile.sign > 0 else math.inf

    @property
    def _roots(self) -> Roots:
        return Roots(1, self.profile.sign, single=self.profile.dim - 1)

    def log_weight(self, r: Tensor, time: Tensor) -> Tensor:
        return self.profile.of_square(r.square(), time) + self._roots.log_shell_area(r)

    def _bulk(self, time: Tensor) -> tuple[Tensor, Tensor]:
        """Where the drift alone leads, and about the standard deviation."""
        drift = time * (self.profile.dim - 1)
        opening = (drift * -2).expm1().neg().sqrt()
        if self.profile.sign > 0:
            return torch.atan2(opening, drift.neg().exp()), (time / (1 + drift)).sqrt()
        return drift + opening.log1p(), time.sqrt()

    def window(self, time: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        centre, width = self._bulk(time.detach())
        reach = _WINDOW * width
        return (centre - reach).clamp(min=0.0), (centre + reach).clamp(max=self.upper)

    def _value_and_slope(self, r: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """Of the log kernel in the distance, with no graph."""
        time = time.clamp(max=self.profile.mixing_time)
        value, by_gap, _ = self.profile.terms(r, time, 1).unbind(-1)
        return value, by_gap * (2 * r.sin() if self.profile.sign > 0 else (r / 2).tanh())

    def velocity(self, r: Tensor, time: Tensor) -> Tensor:
        """By the heat equation, a quantile moves down the slope of the log kernel."""
        if is_eager(r, time) and not needs_graph(r, time):
            return self._value_and_slope(r, time)[1].neg().unsqueeze(-1)
        # Millson's recursion gives that slope as a ratio of kernels.
        dim, sign, square = self.profile.dim, self.profile.sign, r.square()
        ratio = HeatProfile(dim + 2, sign).of_square(square, time) - sign * dim * time
        ratio = ratio - self.profile.of_square(square, time) + self._roots.log_sine(r)
        return (2 * math.pi * ratio.exp()).unsqueeze(-1)

    def _draw(self, shape: Shape, time: Tensor) -> Tensor:
        """The density is log-concave, so two tangents to its log make an envelope."""
        valid = (time > 0) & (time < math.inf)
        times = torch.where(valid, time, 1.0).view(-1)
        centre, width = self._bulk(times)
        points = torch.stack([centre - width, centre + width])
        values, slopes = self._value_and_slope(points, times)
        values = values + self._roots.log_shell_area(points)
        rise, fall = slopes + (self.profile.dim - 1) * self._roots.cotangent(points)
        run = (values[1] - values[0] - 2 * width * fall) / (rise - fall)
        corner, peak = points[0] + run, values[0] + rise * run
        left, right = (-rise * corner).expm1(), (fall * (self.upper - corner)).expm1()
        share = 1 / (1 - (right / fall) / (left / rise))
        envelope = [
            each.view(time.shape) for each in (times, corner, peak, share, rise, fall, left, right)
        ]
        draws = rejection_by_law(self._propose, shape, envelope, time.shape, 1, 0.3)
        return torch.where(valid, draws.squeeze(-1), math.nan)

    def _propose(self, shape: Shape, *envelope: Tensor) -> tuple[Tensor, Tensor]:
        time, corner, peak, share, rise, fall, left, right = envelope
        side, level, test = uniform((3, *shape), time)
        before = side < share
        drop = (level * torch.where(before, left, right)).log1p_()
        r = (corner + drop / torch.where(before, rise, fall)).clamp_(0.0, self.upper)
        return r.unsqueeze(-1), test.log_() + peak + drop > self.log_weight(r, time)
