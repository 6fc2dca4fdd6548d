"""Distances between points of a hyperboloid, from their spatial coordinates.

The naive arcosh(x₀y₀ − x·y) has an absolute error of x₀y₀ roundings in its argument, and so loses
everything 9 from the origin in float32 and 18 in float64. With p and q the points of the Poincaré
ball, the squared chord 4 sinh²(d/2) is ‖p − q‖² (1 + x₀)(1 + y₀), which does not cancel so.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .blocks import in_blocks
from .fast_path import FastPath, Gradients
from .series import asinhc_sqrt
from .tensors import Shape, dot


def time_of(space: Tensor) -> Tensor:
    """x₀, on a last axis of size 1."""
    return (dot(space, space) + 1.0).sqrt()


def ball_step(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """p, q − p, 1 + y₀ and the squared chord."""
    x, y = x[..., 1:], y[..., 1:]
    x_rise, y_rise = time_of(x) + 1.0, time_of(y) + 1.0
    p = x / x_rise
    step = y / y_rise - p
    return p, step, y_rise, dot(step, step) * x_rise * y_rise


@dataclass
class LorentzDistance(FastPath):
    """The distance, or its square. Both points have one dtype, and the work is in float64."""

    squared: bool

    def formula(self, x: Tensor, y: Tensor) -> Tensor:
        chord = ball_step(x.double(), y.double())[3].squeeze(-1)
        stretch = asinhc_sqrt(chord * 0.25)
        if self.squared:
            return (chord * stretch.square()).to(x.dtype)
        root = torch.where(chord == 0, 0.0, torch.where(chord == 0, 1.0, chord).sqrt())
        return (root * stretch).to(x.dtype)

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        shape = torch.broadcast_shapes(x.shape[:-1], y.shape[:-1])
        parts = in_blocks(self._measure, shape, [x, y], [1, 1], x.size(-1))
        value, slope, ratio = parts.unbind(-1)
        return value.to(x.dtype, copy=True), (x, y, slope, ratio)

    def _measure(self, _: Shape, x: Tensor, y: Tensor) -> Tensor:
        """The value, its derivative in cosh d, and y₀ / x₀."""
        x, y = x[..., 1:].double(), y[..., 1:].double()
        x_time, y_time = time_of(x), time_of(y)
        x_rise, y_rise = x_time + 1.0, y_time + 1.0
        step = x / x_rise - y / y_rise
        half = dot(step, step).mul_(x_rise).mul_(y_rise).mul_(0.5)  # cosh d − 1
        sinh = half.sqrt().mul_((half + 2.0).sqrt_())
        distance = half.add_(sinh).log1p_()
        if self.squared:
            value, slope = distance.square(), (2 * distance / sinh).nan_to_num_(2.0)
        else:
            value, slope = distance, sinh.reciprocal_().nan_to_num_(torch.nan, 0.0)
        return torch.cat([value, slope, y_time / x_time], -1)

    def backward(self, grad: Tensor, needed: Any, *saved: Tensor) -> Gradients:
        x, y, slope, ratio = saved
        slope, ratio = (grad * slope).unsqueeze(-1), ratio.unsqueeze(-1)
        by_x = torch.addcmul(y, x, ratio, value=-1).mul_(-slope)
        by_x[..., 0] = 0
        return by_x if needed[0] else None, by_x / -ratio if needed[1] else None
