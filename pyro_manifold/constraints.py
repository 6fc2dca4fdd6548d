"""Constraints on parameters, and refusals that say what is wrong and where."""

import math

from torch import Tensor
from torch.distributions import constraints

from .manifolds.base import OnManifold
from .numerics.tensors import first_failure

__all__ = ["FINITE", "OnManifold", "require"]

FINITE = constraints.greater_than(-math.inf)
_RULES = {
    FINITE: "finite",
    constraints.nonnegative: "finite and at least 0",
    constraints.positive: "finite and above 0",
    constraints.lower_cholesky: "finite and lower triangular, with a diagonal above 0",
}


def require(name: str, value: Tensor, constraint: constraints.Constraint) -> None:
    """Raise a ``ValueError`` that names the first entry of ``value`` to break ``constraint``.

    Positive infinity breaks every constraint.
    """
    if isinstance(constraint, OnManifold):
        return constraint.manifold.check_points(name, value)
    if value.is_complex():
        raise ValueError(f"{name} is complex, but must be real.")
    if value.numel() == 0:
        return
    below_infinity = value < math.inf
    if constraint.event_dim:
        below_infinity = below_infinity.flatten(-constraint.event_dim).all(-1)
    valid = constraint.check(value) & below_infinity
    if not valid.all():
        label, index = first_failure(name, valid)
        rule = _RULES.get(constraint, f"in {constraint}")
        raise ValueError(
            f"{label} is {value[index].tolist()}, but must be {rule}. Correct the value or, if it "
            "is learned, give its parameter that constraint."
        )
