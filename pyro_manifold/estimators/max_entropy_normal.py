"""Moment matching for Pennec's normal law."""

import torch
from torch import Tensor

from ..distributions.max_entropy_normal import MaxEntropyNormal, tangent_law
from ..manifolds import SymmetricSpace
from ..numerics.hermitian import cholesky, eigensystem, hermitian_part, scatter
from ..numerics.newton import maximize
from ..numerics.tangent_normal import TangentNormal
from ..numerics.tensors import TensorLike, identity
from .base import checked_weights, fits, nonempty, refuse_flat, require_spread
from .frechet import precise_mean


@fits(MaxEntropyNormal)
def fit(
    cls: type[MaxEntropyNormal],
    manifold: SymmetricSpace,
    points: TensorLike,
    weights: TensorLike | None = None,
) -> MaxEntropyNormal:
    """The law with the data's Fréchet mean, and their covariance in normal coordinates there.

    On a compact space, data can be wider in some direction than any such law. The precision in that
    direction is then nearly zero, which gives the highest likelihood about that mean.

    Args:
        manifold: the space of the points.
        points: of shape ``(..., n, *event_shape)``. The result has their dtype.
        weights: numbers ≥ 0 of shape ``(..., n)``, on any scale; equal if omitted.

    Example:
        >>> MaxEntropyNormal.fit(Circle(), [-1.5, 1.5, 0.0]).tangent_covariance
        tensor([[1.5000]])
    """
    law, data = tangent_law(manifold), nonempty(points)
    shares = checked_weights(manifold, data, weights)
    loc = precise_mean(manifold, data.double(), shares)
    v = manifold.to_normal(loc.unsqueeze(-1 - len(manifold.event_shape)), data.double())
    covariance = scatter(v.unsqueeze(-1), shares)
    variances, rounding = covariance.detach().diagonal(0, -2, -1), torch.finfo(data.dtype).eps
    require_spread(manifold, data, shares, variances.sum(-1))
    sizes = variances.sqrt().unsqueeze(-1)
    wide = eigensystem(covariance / sizes / sizes.mT)[0][..., 0] > max(
        1e-12, 4 * law.dim * rounding
    )
    if not wide.all():
        refuse_flat(wide)
    precision = hermitian_part(_match(law, covariance))
    # A precision that is nearly zero in one direction has to stay definite once it is rounded.
    precision = precision * (1 + identity(law.dim, precision) * (law.dim * rounding))
    return cls(manifold, loc.to(data.dtype), precision.to(data.dtype))


def _match(law: TangentNormal, covariance: Tensor) -> Tensor:
    """The Γ that maximises −tr(ΓC) / 2 − log Z(Γ), whose slope vanishes where covariances agree."""
    start, dim = law.start(covariance.detach()), law.dim
    law.check(start)
    log_normalizer = law.normalizer_near(start)
    # With no special directions, Γ has the covariance's axes. Turning them takes a derivative.
    if law.is_isotropic and not covariance.requires_grad:
        values, axes = eigensystem(start)
        frame, (rows, columns) = axes * values.sqrt().unsqueeze(-2), torch.arange(dim).expand(2, -1)
    else:
        frame, (rows, columns) = cholesky(start), torch.tril_indices(dim, dim)

    def precision_at(x: Tensor) -> Tensor:
        lower = (
            x.new_zeros(*x.shape[:-1], dim * dim).index_add(-1, places, x).unflatten(-1, (dim, dim))
        )
        root = frame @ (lower.tril(-1) + lower.diagonal(0, -2, -1).exp().diag_embed())
        return root @ root.mT

    def likelihood(x: Tensor, covariance: Tensor) -> Tensor:
        precision = precision_at(x)
        return (precision * covariance).sum((-2, -1)) * -0.5 - log_normalizer(precision)

    places = (rows * dim + columns).to(start.device)
    return precision_at(
        maximize(likelihood, start.new_zeros(*start.shape[:-2], len(rows)), covariance)
    )
