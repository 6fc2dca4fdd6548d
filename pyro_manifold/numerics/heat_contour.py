"""The heat kernel of a sphere or hyperbolic space of any dimension n > 1, as a contour integral.

Millson's recursion makes it the derivative of order ρ = (n − 1)/2, in the squared chord c, of the
kernel of the line. With τ = 1/4t and the curvature K = ±1, Cauchy's formula for that derivative is

    Γ(ρ) τ^(3/2) π^(−n/2) exp(Kρ²t) / 2πi · ∮ exp(−τs²) (c(r) − c(s))^(−ρ) ds².

The spectral sum cancels in the tails. On a contour through the saddle point nothing does, and the
number of nodes does not depend on n.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from .fast_path import constant

_SECANT_STEPS = 4
_LEAN = 0.6  # the contour is a hyperbola, whose arms lean towards the branch points by this slope
_WIDTH = 3.0  # its scale, in standard deviations of the saddle


@constant
def _hyperbola(count: int, step: float, ease: float, device: torch.device) -> tuple[Tensor, Tensor]:
    """Midpoint nodes and weights of the upper arm. A small ``ease`` spreads the last ones out."""
    grid = (torch.arange(count, dtype=torch.float64, device=device) + 0.5) * (step / ease)
    y, weights = ease * grid.sinh(), grid.cosh() * (step / math.pi)
    nodes = torch.complex(_LEAN * (1 - y.cosh()), y.sinh())
    return nodes, torch.complex(y.cosh(), _LEAN * y.sinh()) * weights


class Contour(ABC):
    """The terms of the integral at fixed float64 distances and times, on a new last axis.

    A subclass picks the plane. In it, the offset from the nearest branch point is real and
    positive at the saddle.
    """

    sign: int
    rule: tuple[int, float, float]  # the arguments of _hyperbola

    def __init__(self, dim: int, r: Tensor, time: Tensor) -> None:
        self.rho, self.r, self.time = (dim - 1) / 2, r.unsqueeze(-1), time.unsqueeze(-1)
        self.rate = 0.25 / self.time
        saddle, scale = self._saddle()
        nodes, weights = _hyperbola(*self.rule, r.device)
        self.fall, self.log_gap, jacobian = self._at(saddle + scale * nodes)
        exponent = self.rate * self.fall - self.rho * self.log_gap
        peak = exponent[..., :1].real
        terms = (exponent - peak).exp() * (weights * jacobian)
        total = terms.real.sum(-1, keepdim=True)
        self.shares = terms / total
        self.log_factor = (total * scale).log() + peak + self._log_constant()

    @abstractmethod
    def _saddle(self) -> tuple[Tensor, Tensor]:
        """The offset at which the contour crosses the real axis, and its scale there."""

    @abstractmethod
    def _at(self, offset: Tensor) -> tuple[Tensor, Tensor, Tensor | float]:
        """r² − s², the log of the gap c(r) − c(s) in some unit, and the derivative of the first."""

    @abstractmethod
    def _imbalance(self, position: Tensor) -> Tensor:
        """log(gap / c′(s²)) on the real axis. It is nearly linear, and log 4ρt at the saddle."""

    def _log_constant(self) -> Tensor | float:
        return math.lgamma(self.rho) - (self.rho + 0.5) * math.log(math.pi)

    def _solve(self, position: Tensor, slopes: tuple[float, float]) -> tuple[Tensor, Tensor]:
        """The saddle's position by secant steps, and the slope of ``_imbalance`` there."""
        target = (4 * self.rho * self.time).log()
        miss, slope = self._imbalance(position) - target, position.new_ones(())
        for _ in range(_SECANT_STEPS):
            step = miss / slope + 1e-4  # never zero
            position = position - step
            miss, previous = self._imbalance(position) - target, miss
            slope = ((previous - miss) / step).nan_to_num(1.0).clamp(*slopes)
        return position - miss / slope, slope

    def _mean(self, values: Tensor) -> Tensor:
        return (self.shares * values).real.sum(-1, keepdim=True)

    def terms(self, order: int) -> Tensor:
        """The log kernel and its derivatives up to ``order``, on a last axis.

        They are in the gap and the time, and then in each of the three pairs of those.
        """
        rho, time, rate, square = self.rho, self.time, self.rate, self.r.square()
        terms = [self.log_factor + 1.5 * rate.log() + self.sign * rho**2 * time - rate * square]
        if order > 0:
            pull = self.log_gap.neg().exp() * -rho
            by_gap, fall = self._mean(pull), self._mean(self.fall)
            terms += [by_gap, (rate * (square - fall) - 1.5) / time + self.sign * rho**2]
        if order > 1:
            spread = (fall - self.fall) * (rate / time)
            terms += [
                self._mean(pull.square()) * (1 + 1 / rho) - by_gap.square(),
                self._mean(pull * spread),
                self._mean(spread.square()) + (1.5 - 2 * rate * (square - fall)) / time.square(),
            ]
        return torch.cat(terms, -1)


class SphereContour(Contour):
    """In the plane of s², where every geodesic is a branch point."""

    sign, rule = 1, (56, 0.095, 5.0)

    def _at(self, offset: Tensor) -> tuple[Tensor, Tensor, float]:
        s = (offset - self.r.square()).sqrt() * -1j  # in the lower half plane
        s = torch.complex(s.real.abs(), s.imag)
        both = s + self.r
        # The gap is exp(is) times two factors with positive real parts, which fixes the branch.
        product = (both * -1j).expm1() * (offset / both * 1j).expm1()
        return offset, product.log() + s * 1j, 1.0

    def _imbalance(self, position: Tensor) -> Tensor:
        offset = position.exp()
        square = self.r.square() - offset
        s = square.abs().sqrt().clamp(min=1e-100)
        inside = ((self.r + s) / 2).sin() * (offset / (self.r + s) / 2).sin() * 4 * s / s.sin()
        decay = s.neg().expm1()
        outside = decay.square() + 4 * (self.r / 2).sin().square() * (decay + 1.0)
        return torch.where(square > 0, inside, outside * -2 * s / (s * -2).expm1()).log()

    def _saddle(self) -> tuple[Tensor, Tensor]:
        start = 2 * self.rho * self.time
        position, slope = self._solve((start * (start + 2)).log(), (0.4, 1.1))
        offset = position.exp()
        return offset, torch.minimum(offset, _WIDTH * (offset / (self.rate * slope)).sqrt())


class HyperbolicContour(Contour):
    """In the plane of 1 − cosh(s/2) / cosh(r/2). The gap's unit is 4 cosh²(r/2)."""

    sign, rule = -1, (100, 0.085, 3.0)

    def _path(self, offset: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """s − r, the gap over 4 cosh²(r/2), and sinh(s/2) over cosh(r/2)."""
        tanh, gap = (self.r / 2).tanh(), offset * (2 - offset)
        sinh = (tanh.square() - gap).sqrt()
        return 2 * ((offset + gap / (sinh + tanh)) / (-1 - tanh)).log1p(), gap, sinh

    def _at(self, offset: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        lag, gap, sinh = self._path(offset)
        return lag * (-2 * self.r - lag), gap.log(), 4 * (self.r + lag) / sinh

    def _real_path(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """The gap and |ds² / d offset|, at the offset whose logit is ``position``."""
        offset = position.sigmoid()
        lag, gap, sinh = self._path(torch.complex(offset, offset * 1e-12))
        return gap.real, 4 * ((self.r + lag) / sinh).abs()

    def _imbalance(self, position: Tensor) -> Tensor:
        position = position.clamp(max=12.0)
        gap, stretch = self._real_path(position)
        return (gap * stretch / (2 * position.neg().sigmoid())).log()

    def _saddle(self) -> tuple[Tensor, Tensor]:
        position, slope = self._solve((self.rho * self.time / (2 + self.r)).log(), (0.7, 2.1))
        # At long times the saddle nears a logarithm's branch point. Stopping short costs no digit.
        position = position.clamp(max=math.log(math.sqrt(1.5 * self.rho + 2) - 1))
        offset, rest = position.sigmoid(), position.neg().sigmoid()
        gap = offset * (2 - offset)
        bend = (2 * self.rho * slope / (gap * offset)).clamp(min=2 * self.rho)
        room = torch.minimum(offset, rest + (self.r / 2).cosh().reciprocal())
        return offset, torch.minimum(room, _WIDTH * bend.rsqrt())

    def _log_constant(self) -> Tensor:
        log_unit = self.r + 2 * self.r.neg().exp().log1p()
        return super()._log_constant() - self.rho * log_unit
