"""Functions with a removable singularity at zero, with right derivatives there.

The naive sin(r) / r is 0/0 at r = 0, and r = sqrt(s) has an infinite slope there. These functions
take the square s, in which they are analytic, and use their Taylor series where it is small.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_SERIES_BELOW = 0.01
_ORDERS = range(8)


def near_zero(s: Tensor, exact: Callable[[Tensor], Tensor], taylor: Sequence[float]) -> Tensor:
    """``exact(s)`` for s ≥ 0, or the series with coefficients ``taylor`` where s is small."""
    small = s < _SERIES_BELOW
    # Each branch sees only safe arguments, since torch.where passes on NaN gradients.
    argument = torch.where(small, s, 0.0)
    series = argument * taylor[-1] + taylor[-2]
    for coefficient in reversed(taylor[:-2]):
        series = series * argument + coefficient
    return torch.where(small, series, exact(torch.where(small, _SERIES_BELOW, s)))


_SINC = [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)]
_ASINC = [math.comb(2 * k, k) / (4**k * (2 * k + 1)) for k in _ORDERS]
_DECAY = [(-1) ** k / math.factorial(k + 1) for k in _ORDERS]


def sinc_sqrt(s: Tensor) -> Tensor:
    """sin(√s) / √s."""
    return near_zero(s, lambda s: s.sqrt().sin() / s.sqrt(), _SINC)


def versine_ratio(s: Tensor) -> Tensor:
    """(1 − cos √s) / s."""
    return sinc_sqrt(s / 4).square() / 2


def asinc_sqrt(s: Tensor) -> Tensor:
    """arcsin(√s) / √s, for s < 1."""
    return near_zero(s, lambda s: s.sqrt().asin() / s.sqrt(), _ASINC)


def mean_decay(s: Tensor) -> Tensor:
    """(1 − exp(−s)) / s."""
    return near_zero(s, lambda s: -torch.expm1(-s) / s, _DECAY)
