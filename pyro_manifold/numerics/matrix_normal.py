"""The tangent Gaussian of the real positive definite matrices of size 2 or 3.

The coordinates are those of ``PositiveDefinite.pack``. The volume density ignores the trace.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .entrywise import largest
from .fast_path import constant
from .hermitian import eigenvalues, of_eigenvalues
from .roots import Roots
from .round_normal import Envelope, RoundNormal
from .tangent_normal import ChordNormal, Normalizer, gaussian_log_normalizer, gaussian_root
from .tensors import Shape, first_failure, identity, times

MAX_SCALE = 5.0  # of a traceless direction, for n = 3


@dataclass(frozen=True)
class MatrixNormal(ChordNormal):
    """For the space with these ``roots``, whose ``unpack`` makes a matrix of the coordinates."""

    roots: Roots
    unpack: Callable[[Tensor], Tensor]
    work = 2**15

    def _axes(self, like: Tensor) -> Tensor:
        """Orthonormal columns, of which the first is the trace's direction."""
        trace = like.new_tensor([1.0] * self.roots.rank + [0.0] * self.roots.count)
        mirror = trace / math.sqrt(self.roots.rank) + identity(self.dim, like)[0]
        return identity(self.dim, like) - mirror.outer(mirror) / mirror[0]

    def _acted(self, like: Tensor) -> Tensor:
        return self._axes(like)[:, 1:] @ self._axes(like)[:, 1:].T

    def _split(self, precision: Tensor) -> tuple[Tensor, Tensor]:
        """The precision of the trace given the rest, and that of the rest."""
        turned = self._axes(precision) @ precision @ self._axes(precision)
        corner, side = turned[..., :1, :1], turned[..., 1:, :1]
        return corner, turned[..., 1:, 1:] - side * side.mT / corner

    def _widest(self, precision: Tensor) -> Tensor:
        return eigenvalues(self._split(precision)[1])[..., 0].rsqrt()

    def check(self, precision: Tensor) -> None:
        if self.roots.rank == 3 and not (valid := self._widest(precision) <= MAX_SCALE).all():
            raise ValueError(
                f"{first_failure('precision_matrix', valid)[0]} gives a traceless direction a "
                f"scale over {MAX_SCALE:g}, the limit on SPD(3). Use a larger precision."
            )

    def start(self, covariance: Tensor) -> Tensor:
        return Envelope(self.roots).start(covariance, self._acted(covariance))

    def normalizer_near(self, precision: Tensor) -> Normalizer:
        if self.roots.rank == 2:  # the rest is a hyperbolic plane
            rest = RoundNormal(2, Roots(1, -0.5, single=1)).normalizer_near(precision)
        else:
            rest = partial(self._by_directions, min(largest(self._widest(precision)), MAX_SCALE))

        def log_normalizer(precision: Tensor) -> Tensor:
            trace, traceless = self._split(precision)
            return gaussian_log_normalizer(trace) + rest(traceless)

        return log_normalizer

    def _by_directions(self, scale: float, precision: Tensor) -> Tensor:
        """Along each whitened direction, the mean volume density is ⅔ Σ xᵢ exp(xᵢ²/2) / x₁x₂x₃.

        The xᵢ are the eigenvalues' cyclic differences. Its series needs only their invariants.
        """
        directions, weights = _sphere_rule(math.ceil(4.5 + 3 * scale), precision.device)
        root = self._axes(precision)[:, 1:] @ gaussian_root(precision)
        v = directions @ root.mT
        (a, b, c, d, e, f), square = v.unbind(-1), v.square().sum(-1)
        det = a * b * c + d * e * f * 0.5**0.5 - (a * f * f + b * e * e + c * d * d) / 2
        p, q = 1.5 * square, square**3 / 2 - 27 * det.square()
        terms, twice, squared = (
            [torch.zeros_like(p), torch.ones_like(p), p * (5 / 12)],
            2 * p,
            p * p,
        )
        total = terms[1] + terms[2]
        for k in range(3, math.ceil(scale * (scale + 6) + 8)):
            lower = torch.addcmul(squared * terms[1], q, terms[0], value=-0.5 / (k - 2))
            terms = [*terms[1:], (twice * terms[2]).sub(lower, alpha=0.5 / (k - 1)) / (2 * k)]
            total = total + terms[2]
        beyond = eigenvalues(precision)[..., 0] * MAX_SCALE**2 < 1 - 1e-9
        return (gaussian_log_normalizer(precision) + (total @ weights).log()).masked_fill(
            beyond, math.nan
        )

    def _log_volume_density(self, v: Tensor) -> Tensor:
        return of_eigenvalues(self.roots.log_volume_density, self.unpack(v), relative=False)

    def sample(self, shape: Shape, precision: Tensor) -> Tensor:
        envelope, acted = Envelope(self.roots), self._acted(precision)
        touch = envelope.touch(eigenvalues(self._split(precision)[1]))
        return envelope.sample(shape, precision, acted, touch, self._log_volume_density)

    def _carry(self, v: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
        root = gaussian_root(precision)
        moved = times(root @ root.detach().mT @ precision.detach(), v)
        return moved, self._log_volume_density(moved)


@constant
def _sphere_rule(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Averages even polynomials below degree 2 · ``count`` over the unit sphere of R⁵."""
    angles, k = np.arange(count) * (np.pi / count), np.arange(1, count)
    points, weights = np.stack([np.cos(angles), np.sin(angles)], -1), np.full(count, 1 / count)
    for dim in (2, 3, 4):  # Gauss's rule for the height, from its Jacobi matrix
        band = np.sqrt(k * (k + dim - 2) / ((2 * k + dim - 1) * (2 * k + dim - 3)))
        heights, vectors = np.linalg.eigh(np.diag(band, -1))
        rings = np.kron(np.sqrt(1 - heights**2)[:, None], points)
        points = np.column_stack([rings, np.repeat(heights, len(points))])
        weights = np.kron(vectors[0] ** 2, weights)
    return torch.tensor(points, device=device), torch.tensor(weights, device=device)
