"""Solvers for batches of small problems, with gradients by the implicit function theorem."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .fast_path import needs_graph
from .tensors import dot, norm

_MAX_STEPS = 200
_MAX_HALVINGS = 40
_LEAST_GAIN = 1e-12


def maximize(objective: Callable[..., Tensor], start: Tensor, *data: Tensor) -> Tensor:
    """A local maximum of ``objective(x, *data)``, for each row of ``start``.

    Steps are at most 1 long, so x should be on a log scale. If the supremum is at infinity, the
    result is a point at which less than 1e-12 is left to gain. It is differentiable in ``data``.
    """
    fixed = [each.detach() for each in data]
    x = start.detach()
    for _ in range(_MAX_STEPS):
        value, slope, inverse = _expand(objective, x, fixed)
        step = (inverse * slope.unsqueeze(-2)).sum(-1)
        moving = ~(dot(step, slope) < _LEAST_GAIN)
        step = step / norm(step).clamp(min=1.0)
        if not moving.any():
            break
        step, least = step * moving, value - 1e-14 * value.abs() - 1e-14
        for _ in range(_MAX_HALVINGS):
            worse = ~(objective(x + step, *fixed) >= least)
            if not worse.any():
                break
            step = torch.where(worse.unsqueeze(-1), step / 2, step)
        x = x + step
    else:
        raise RuntimeError(f"The likelihood did not reach a maximum in {_MAX_STEPS} steps.")
    x = x + step
    if not needs_graph(*data):
        return x
    inverse, x = _expand(objective, x, fixed)[2], x.requires_grad_()
    for _ in range(2):  # each step, of length zero, makes one more derivative right
        slope = torch.func.grad(lambda x: objective(x, *data).sum())(x)
        x = x + (inverse * (slope - slope.detach()).unsqueeze(-2)).sum(-1)
    return x


@torch.inference_mode(False)
@torch.enable_grad()
def _expand(
    objective: Callable[..., Tensor], x: Tensor, data: list[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The value, the gradient, and the inverse of the Hessian made positive definite."""
    x = x.detach().clone().requires_grad_()
    value = objective(x, *(each.clone() if each.is_inference() else each for each in data))
    (slope,) = torch.autograd.grad(value.sum(), x, create_graph=True)
    rows = [torch.autograd.grad(each.sum(), x, retain_graph=True)[0] for each in slope.unbind(-1)]
    hessian = torch.stack(rows, -2)
    units = (hessian.diagonal(0, -2, -1).abs() + 1e-14).rsqrt().unsqueeze(-1)
    curvatures, axes = torch.linalg.eigh(units * hessian * units.mT)
    axes = units * axes
    inverse = axes / curvatures.abs().clamp(min=1e-12).unsqueeze(-2) @ axes.mT
    return value.detach(), slope.detach(), inverse


def solve_symmetric(multiply: Callable[[Tensor], Tensor], b: Tensor) -> Tensor:
    """A⁻¹b by conjugate gradients, for a constant positive definite A. Differentiable in ``b``."""
    return _Solve.apply(multiply, b)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, multiply: Callable[[Tensor], Tensor], b: Tensor) -> Tensor:
        ctx.multiply = multiply
        x, residual, direction = torch.zeros_like(b), b, b
        size = dot(b, b)
        enough = 1e-24 * size
        for _ in range(_MAX_STEPS):
            active = size > enough
            if not active.any():
                return x + 0 * size  # NaN stays NaN
            image = multiply(direction)
            length = torch.where(active, size / dot(direction, image), 0.0)
            x, residual = x + length * direction, residual - length * image
            size, previous = dot(residual, residual), size
            direction = residual + torch.where(active, size / previous, 0.0) * direction
        raise RuntimeError(f"A linear solve did not converge in {_MAX_STEPS} steps.")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, _Solve.apply(ctx.multiply, grad)
