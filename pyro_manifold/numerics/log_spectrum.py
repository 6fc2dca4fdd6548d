"""Σ log² λ over the eigenvalues of X⁻¹Y, for positive definite X and Y in double precision."""

import math
from typing import Any

from torch import Tensor

from .blocks import in_blocks
from .fast_path import FastPath, Gradients
from .hermitian import (
    cholesky,
    compose,
    eigensystem,
    eigenvalues,
    hermitian_part,
    of_eigenvalues,
    triangular_inverse,
)
from .tensors import Shape, broadcast

_CLOSED_FORM_ABOVE = 400  # matrices; fewer cost less in LAPACK than in a hundred torch calls


def congruence(w: Tensor, y: Tensor) -> Tensor:
    """The Hermitian part of W Y Wᴴ."""
    return hermitian_part((y @ w.mH).mH @ w.mH)


def whitener(x: Tensor) -> Tensor:
    """The lower triangular W for which W X Wᴴ is the identity."""
    return triangular_inverse(cholesky(hermitian_part(x)))


def _sum_of_squared_logs(values: Tensor) -> Tensor:
    return values.log().square().sum(-1)


class SquaredLogSpectrum(FastPath):
    """The squared affine-invariant distance."""

    def formula(self, x: Tensor, y: Tensor) -> Tensor:
        return of_eigenvalues(_sum_of_squared_logs, congruence(whitener(x), y), relative=True)

    def evaluate(self, x: Tensor, y: Tensor) -> Tensor:
        def block(shape: Shape, x: Tensor, y: Tensor) -> Tensor:
            w = whitener(x)
            if w.size(-1) <= 3 and not w.is_complex() and math.prod(shape) > _CLOSED_FORM_ABOVE:
                return _three_by_three(w, y)
            return _sum_of_squared_logs(eigenvalues(congruence(w, y)))

        x, y = (x, y) if x.numel() <= y.numel() else (y, x)
        shape = broadcast(x=x.shape[:-2], y=y.shape[:-2])
        return in_blocks(block, shape, [x, y], [2, 2], x.size(-1) ** 2, threaded=True)

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        w = whitener(x)
        values, vectors = eigensystem(congruence(w, y))
        logs = values.log()
        return logs.square().sum(-1), (w, vectors, values, logs)

    def backward(self, grad: Tensor, needed: Any, *saved: Tensor) -> Gradients:
        w, vectors, values, logs = saved
        slopes = logs * (2 * grad.unsqueeze(-1))

        # Summing over the points first saves two products for each.
        by_x = (
            congruence(w.mH, compose(vectors, -slopes).sum_to_size(w.shape)) if needed[0] else None
        )
        return by_x, congruence(w.mH, compose(vectors, slopes / values)) if needed[1] else None


def _entries(a: Tensor) -> Tensor:
    """With the batch last. A smaller matrix gains eigenvalues of 1, which add nothing."""
    n, a = a.size(-1), a.movedim((-2, -1), (0, 1))
    entries = a.new_empty(3, 3, *a.shape[2:]) if n == 3 else a.new_zeros(3, 3, *a.shape[2:])
    entries[:n, :n] = a
    entries.diagonal()[..., n:] = 1
    return entries


def _three_by_three(w: Tensor, y: Tensor) -> Tensor:
    """In closed form, entry by entry.

    The cubic formula gives the largest eigenvalue to full precision, but not a much smaller one.
    So it is applied to B Bᵀ and to its inverse, for the triangular B = W chol(Y), and the
    determinant gives the middle one. Where two nearly tie, their errors cancel in the sum.
    """
    (w00, _, _), (w10, w11, _), (w20, w21, w22) = _entries(w)
    (y00, y01, y02), (y10, y11, y12), (y20, y21, y22) = _entries(y)
    l00 = y00.sqrt()
    half = 0.5 / l00
    l10, l20 = (y10 + y01).mul_(half), (y20 + y02).mul_(half)
    l11 = y11.addcmul(l10, l10, value=-1).sqrt_()
    l21 = (y21 + y12).mul_(0.5).addcmul_(l20, l10, value=-1).div_(l11)
    l22 = y22.addcmul(l20, l20, value=-1).addcmul_(l21, l21, value=-1).sqrt_()
    b00, b11, b22 = w00 * l00, w11 * l11, w22 * l22
    b10, b21 = (w10 * l00).addcmul_(w11, l10), (w21 * l11).addcmul_(w22, l21)
    b20 = (w20 * l00).addcmul_(w21, l10).addcmul_(w22, l20)
    # The inverse of B / b11, with the signs of its middle row and column flipped.
    b00, b10, b20, b21, b22 = (entry.div_(b11) for entry in (b00, b10, b20, b21, b22))
    c00, c22 = b00.reciprocal(), b22.reciprocal()
    c20 = (b10 * b21).sub_(b20).mul_(c00).mul_(c22)
    largest = _log_largest(b00, b10, b20, b21, b22)
    smallest = _log_largest(c00, b10 * c00, c20, b21 * c22, c22).neg_()
    middle = (b00 * b22).log_().mul_(2.0).sub_(largest).sub_(smallest)
    shift = b11.log_().mul_(2.0)
    return (
        largest.add_(shift)
        .square_()
        .add_(middle.add_(shift).square_())
        .add_(smallest.add_(shift).square_())
    )


def _log_largest(b00: Tensor, b10: Tensor, b20: Tensor, b21: Tensor, b22: Tensor) -> Tensor:
    """Of the eigenvalues of B Bᵀ, for a lower triangular B with 1 in its middle."""
    a00, a11 = b00.square(), b10.square().add_(1.0)
    a22 = b20.square().addcmul_(b21, b21).addcmul_(b22, b22)
    a10, a20, a21 = b00 * b10, b00 * b20, b21.addcmul(b10, b20)
    mean = (a00 + a11).add_(a22).div_(3.0)
    a00, a11, a22 = a00.sub_(mean), a11.sub_(mean), a22.sub_(mean)
    s10, s20, s21 = a10.square(), a20.square(), a21.square()
    spread = (s10 + s20).add_(s21).mul_(2.0).addcmul_(a00, a00).addcmul_(a11, a11)
    spread = spread.addcmul_(a22, a22).mul_(2 / 3).add_(1e-60)
    determinant = a10.mul_(a20).mul_(a21).mul_(2.0).addcmul_((a11 * a22).sub_(s21), a00)
    determinant.addcmul_(a11, s20, value=-1).addcmul_(a22, s10, value=-1)
    radius = spread.sqrt()
    cosine = (
        determinant.mul_(4.0).div_(spread.mul_(radius)).clamp_(-1.0, 1.0).acos_().div_(3.0).cos_()
    )
    return mean.addcmul_(radius, cosine).log_()
