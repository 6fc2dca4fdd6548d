"""A Gaussian cut to a cube: the normal coordinates of a flat torus.

Coordinate by coordinate, widest first, each is a cut Gaussian given those before. The product of
the masses that the cuts leave is the weight of that sequential draw (Genz).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .entrywise import largest
from .fast_path import constant
from .hermitian import cholesky
from .quadrature import gauss_legendre
from .random import rejection_by_law, uniform
from .tangent_normal import ChordNormal, Normalizer, gaussian_log_normalizer, gaussian_root
from .tensors import Shape, times

Step = tuple[Tensor, Tensor | float, Tensor]  # at rate · x = place, and of some width
_REACH = 7.0  # standard deviations
_NODES = 28
_REPLICATES = 8
_ERROR = 1e-4 / 4  # the most for the standard error of the log normaliser
_MAX_POINTS = 2**18  # in each replicate


def _mass(low: Tensor, high: Tensor) -> Tensor:
    """Φ(high) − Φ(low), which cancels neither in a tail nor near zero."""
    flip = low + high > 0
    near, far = torch.where(flip, low, -high) * 0.5**0.5, torch.where(flip, high, -low) * 0.5**0.5
    mass = torch.where(near > 0.5, near.erfc() - far.erfc(), far.erf() - near.erf())
    return (mass / 2).clamp(min=1e-300)


def _order(precision: Tensor) -> Tensor:
    return gaussian_root(precision.detach()).square().sum(-1).argsort(stable=True, descending=True)


def _conditionals(precision: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    """In this order, each coordinate's regression on the earlier ones, and its deviation."""
    back = order.flip(-1).expand(precision.shape[:-1])
    rows = precision.gather(-2, back.unsqueeze(-1).expand_as(precision))
    root = cholesky(rows.gather(-1, back.unsqueeze(-2).expand_as(precision))).flip(-2, -1).mT
    scales = root.diagonal(0, -2, -1).reciprocal()
    return (root * -scales.unsqueeze(-1)).tril(-1), scales


@dataclass(frozen=True)
class BoxNormal(ChordNormal):
    """Each coordinate lies within ``half`` of zero."""

    half: float
    work = 2**15

    def _inside(self, mean: Tensor, scale: Tensor) -> Tensor:
        return _mass((-self.half - mean) / scale, (self.half - mean) / scale)

    def _walk(self, levels: Tensor, slopes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        """The sequential draw at these quantiles, and its log weight."""
        means, values, masses = torch.zeros_like(scales), [], []
        for i, (level, scale) in enumerate(zip(levels.unbind(-1), scales.unbind(-1), strict=True)):
            mean, means = means[..., 0], means[..., 1:]
            masses.append(self._inside(mean, scale))
            # Count from the farther end, where the tail's probability has all its digits.
            sign = torch.where(mean < 0, -1.0, 1.0)
            below = ((self.half + mean * sign) / (scale * 2**0.5)).erfc() / 2
            quantile = below + masses[-1] * torch.where(mean < 0, 1 - level, level)
            z = torch.special.ndtri(quantile.clamp(1e-100, 1 - 1e-16))
            values.append((mean + sign * scale * z).clamp(-self.half, self.half))
            means = torch.addcmul(means, slopes[..., i + 1 :, i], values[-1].unsqueeze(-1))
        return torch.stack(values, -1), sum(mass.log() for mass in masses)  # type: ignore[return-value]

    def normalizer_near(self, precision: Tensor) -> Normalizer:
        if largest(gaussian_root(precision).square().sum(-1)) < (self.half / _REACH) ** 2:
            return gaussian_log_normalizer
        order = _order(precision)
        weight = self._by_panels if self.dim <= 3 else self._enough_points(precision, order)

        def log_normalizer(precision: Tensor) -> Tensor:
            slopes, scales = _conditionals(precision, order)
            return (scales * math.sqrt(2 * math.pi)).log().sum(-1) + weight(slopes, scales)

        return log_normalizer

    def _enough_points(self, precision: Tensor, order: Tensor) -> Callable[..., Tensor]:
        conditionals, count = _conditionals(precision, order), 256
        while count <= _MAX_POINTS:
            spread = self._replicates(count, *conditionals)
            excess = largest((spread - spread.mean(0)).square().mean(0).sqrt())
            if (excess := excess / math.sqrt(_REPLICATES - 1) / _ERROR) < 1:
                return lambda *given: (
                    self._replicates(count, *given).logsumexp(0) - math.log(_REPLICATES)
                )
            count = max(2 * count, min(_MAX_POINTS, count << min(4, int(math.log2(excess)))))
        raise ValueError(
            f"The normaliser of this law on a torus of dimension {self.dim} did not reach an error "
            "of 1e-4, as it is both wide and strongly correlated. Use WrappedNormal."
        )

    def _replicates(self, count: int, slopes: Tensor, scales: Tensor) -> Tensor:
        """Independent estimates of the log mean weight, by scrambled Sobol points."""
        levels = _sobol(self.dim, count, scales.device)
        levels = levels.view(_REPLICATES, count, *[1] * (scales.dim() - 1), self.dim)
        parts = levels.split(max(1, 2**14 // count))
        logs = [self._walk(part, slopes, scales)[1].logsumexp(1) for part in parts]
        return torch.cat(logs) - math.log(count)

    def _by_panels(self, slopes: Tensor, scales: Tensor) -> Tensor:
        """The log mean weight, with a panel for every step that the cuts make."""
        half, (first, *later) = self.half, scales.unbind(-1)
        if not later:
            return self._inside(0 * first, first).log()
        lean = slopes[..., 1, 0]
        steps: list[Step] = [(lean, half, later[0])]
        if self.dim == 3:
            direct, through = slopes[..., 2, 0], slopes[..., 2, 1]
            steps.append((direct + through * lean, half, later[1].hypot(through * later[0])))
            steps += [(direct, (1 + sign * through).abs() * half, later[1]) for sign in (-1, 1)]
        steps = [(rate.abs(), place, width) for rate, place, width in steps]
        x, weights = _panels(0 * first, (_REACH * first).clamp(max=half), steps)
        if self.dim == 2:
            rest = self._inside(lean * x, later[0])
        else:
            low, high = ((lean * x + k * later[0]).clamp(-half, half) for k in (-_REACH, _REACH))
            y, masses = _panels(
                low, high, [(through, k - direct * x, later[1]) for k in (-half, half)]
            )
            masses = masses * _density(y - lean * x, later[0])
            rest = (masses * self._inside(direct * x + through * y, later[1])).sum(0)
        return (2 * weights * _density(x, first) * rest).sum(0).log()

    def sample(self, shape: Shape, precision: Tensor) -> Tensor:
        order = _order(precision)
        slopes, scales = _conditionals(precision, order)
        log_bound = self._inside(0 * scales, scales).log().sum(-1)  # a centred cut leaves the most

        def propose(shape: Shape, slopes: Tensor, scales: Tensor, log_bound: Tensor) -> Any:
            values, log_weight = self._walk(uniform((*shape, self.dim), scales), slopes, scales)
            return values, uniform(shape, scales).log_() + log_bound > log_weight

        draws = rejection_by_law(
            propose, shape, [slopes, scales, log_bound], log_bound.shape, self.dim
        )
        return draws.gather(-1, order.argsort().expand_as(draws))

    def _log_volume_density(self, v: Tensor) -> Tensor:
        return (v.abs().amax(-1) <= self.half).double().log()

    def _carry(self, v: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
        order = _order(precision)
        slopes, scales = _conditionals(precision, order)
        v = v.gather(-1, order.expand_as(v))
        means = times(slopes, v)
        low, z, high = ((end - means) / scales for end in (-self.half, v, self.half))
        with torch.no_grad():  # how a quantile follows each end of its interval
            follows = [
                ((z.square() - end.square()) / 2 + (mass / _mass(low, high)).log()).exp()
                for end, mass in [(low, _mass(z, high)), (high, _mass(low, z))]
            ]
            gains = 1 - follows[0] - follows[1]
        misses = ((follows[0] * low + follows[1] * high) - z) * scales.detach()
        misses, changes = misses - misses.detach(), []
        shifts = torch.zeros_like(v)
        for i in range(self.dim):  # each change shifts the later means
            changes.append(misses[..., i] + gains[..., i] * shifts[..., i])
            shifts = torch.addcmul(shifts, slopes.detach()[..., i], changes[-1].unsqueeze(-1))
        moved = (v + torch.stack(changes, -1)).gather(-1, order.argsort().expand_as(v))
        return moved, self._inside(means + shifts, scales).log().sum(-1)


def _density(x: Tensor, scale: Tensor) -> Tensor:
    return ((x / scale).square() * -0.5).clamp(min=-100.0).exp() / (scale * math.sqrt(2 * math.pi))


def _panels(low: Tensor, high: Tensor, steps: list[Step]) -> tuple[Tensor, Tensor]:
    """Fixed nodes and weights on a first axis."""
    cuts = [(place + k * width) / rate for rate, place, width in steps for k in (-_REACH, _REACH)]
    low, high = low.detach(), high.detach()
    inner = [cut.detach().nan_to_num(0.0).clamp(low, high) for cut in cuts]
    edges = torch.stack([low, high, *inner]).sort(0).values
    nodes, weights = gauss_legendre(edges[:-1], edges.diff(dim=0), _NODES)
    return nodes.flatten(0, 1), (weights * edges.diff(dim=0)).flatten(0, 1)


@constant
def _sobol(dim: int, count: int, device: torch.device) -> Tensor:
    engines = (torch.quasirandom.SobolEngine(dim, True, seed) for seed in range(_REPLICATES))
    return torch.stack([each.draw(count, dtype=torch.float64) for each in engines]).to(device)
