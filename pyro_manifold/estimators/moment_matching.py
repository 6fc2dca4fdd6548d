"""The parameter at which a linear law has a given moment."""

from functools import partial

import torch
from torch import Tensor

from ..numerics.fast_path import first_order, untraced
from ..numerics.linear_law import Curvature, LinearLaw
from .base import refuse_flat

_MAX_STEPS = 200
_LEAST_GAIN = 1e-12
_LEAST_MARGIN = 2e-8  # a squared spread; closer in, the Hessian is lost in rounding
_ROUNDING = 1e-8  # of a log likelihood


def parameter_with(law: LinearLaw, moment: Tensor) -> Tensor:
    """The parameter at which ``law`` has this moment, with first derivatives."""

    def pull_back(_: Tensor, parameter: Tensor, grad: Tensor) -> Tensor:
        axes = law.decompose(parameter)
        hessian, ratios = law.expand(axes.s)[2]
        ratios = tuple(torch.where(each == 0, 0.0, 1 / each) for each in ratios)
        return law.respond(axes, Curvature(_inverse(law, hessian), ratios), grad)

    return first_order("A fit", untraced(partial(_solve, law), moment), moment, pull_back)


def _solve(law: LinearLaw, moment: Tensor) -> Tensor:
    """The axes are the moment's. Newton's method finds s, halving each step that loses."""
    axes, corners = law.decompose(moment), law.corners(moment.device)
    target = corners.points[0] - axes.s
    # The range of moments has a face across each gap, where that gap would be infinite.
    margins = target @ corners.spread[corners.drops.any(0)].T
    if not (inside := (margins > _LEAST_MARGIN).all(-1)).all():
        refuse_flat(inside)
    s = step = torch.zeros_like(target)
    best = torch.full_like(target[..., :1], -torch.inf)
    for _ in range(_MAX_STEPS):
        trial = corners.gaps(s + step).clamp(min=0) @ corners.spread
        below, deficit, curvature = law.expand(trial)
        likelihood = -((target * trial).sum(-1) + below).unsqueeze(-1)
        better = likelihood >= best - _ROUNDING - 1e-14 * trial.abs().sum(-1, keepdim=True)
        newton = (_inverse(law, curvature.hessian) * (deficit - target).unsqueeze(-2)).sum(-1)
        s, best = torch.where(better, trial, s), torch.where(better, likelihood, best)
        step = torch.where(better, newton, step / 2)
        if better.all() and (((deficit - target) * step).sum(-1) <= _LEAST_GAIN).all():
            return axes.compose(s + step)
    raise RuntimeError(f"The concentrations did not converge in {_MAX_STEPS} steps.")


def _inverse(law: LinearLaw, hessian: Tensor) -> Tensor:
    """In the gaps that change the law, each in its own units, as concentrations differ in size."""
    corners = law.corners(hessian.device)
    spread = corners.spread[corners.drops.any(0)]
    in_gaps = spread @ hessian @ spread.T
    units = in_gaps.diagonal(0, -2, -1).abs().clamp(min=1e-300).rsqrt().unsqueeze(-1)
    solved = torch.linalg.pinv(units * in_gaps * units.mT, hermitian=True, rtol=1e-13)
    return (units * spread).mT @ solved @ (units * spread)
