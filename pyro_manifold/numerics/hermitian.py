"""Functions of real symmetric and complex Hermitian matrices.

Autograd through ``eigh`` divides by gaps between eigenvalues, and so is NaN or wrong where they
repeat, as at the identity. Here the decomposition is detached, and first and second derivatives
come from formulas that hold at ties. Higher derivatives are not right, except those of ``exp``.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .fast_path import FastPath, Gradients, is_eager, needs_graph
from .series import log_mean_decay

_THREADS_ABOVE = 2**13  # numbers in the batch
_LEAST_GAP = 2e-8  # balances rounding against truncation in a divided difference


def hermitian_part(a: Tensor) -> Tensor:
    """(A + Aᴴ) / 2."""
    return (a + a.mH) * 0.5


def squared_modulus(a: Tensor) -> Tensor:
    """|a|², which unlike ``abs`` is smooth at zero."""
    return (a * a.conj()).real


def cholesky(a: Tensor) -> Tensor:
    """The lower factor, or NaN where there is none, so that NUTS can reject the point."""
    factor, failed = torch.linalg.cholesky_ex(a)
    if is_eager(a) and not failed.any():
        return factor
    return factor * torch.where(failed > 0, torch.nan, 1.0)[..., None, None]


def triangular_inverse(lower: Tensor) -> Tensor:
    """The inverse of a lower triangular matrix."""
    eye = torch.eye(lower.size(-1), dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, eye, upper=False)


def _decompose(a: Tensor, vectors: bool) -> list[Tensor]:
    """Without a gradient. A matrix that is not finite gets NaN, where LAPACK would raise."""
    a = a.detach()
    if not is_eager(a) or not a.sum().isfinite():
        finite = a.isfinite().all(-1, keepdim=True).all(-2, keepdim=True)
        values, basis = torch.linalg.eigh(torch.where(finite, a, 0.0))
        return [torch.where(finite[..., 0], values, torch.nan), basis]
    if not a.is_cpu or a.numel() < _THREADS_ABOVE or a.dim() == 2:
        return list(torch.linalg.eigh(a)) if vectors else [torch.linalg.eigvalsh(a)]
    # torch goes through a batch on one thread, and NumPy releases the interpreter lock.
    solve = np.linalg.eigh if vectors else lambda part: [np.linalg.eigvalsh(part)]
    parts = np.array_split(a.flatten(0, -3).numpy(force=True), torch.get_num_threads())
    with ThreadPoolExecutor(len(parts)) as pool:
        results = [np.concatenate(each) for each in zip(*pool.map(solve, parts), strict=True)]
    return [torch.from_numpy(each).unflatten(0, a.shape[:-2]) for each in results]


def eigenvalues(a: Tensor) -> Tensor:
    """In ascending order, without a gradient."""
    return _decompose(a, vectors=False)[0]


def eigensystem(a: Tensor) -> list[Tensor]:
    """Ascending eigenvalues and their eigenvectors as columns, without a gradient."""
    return _decompose(a, vectors=True)


def compose(vectors: Tensor, values: Tensor) -> Tensor:
    """U diag(values) Uᴴ."""
    return (vectors * values.to(vectors.dtype).unsqueeze(-2)) @ vectors.mH


def of_eigenvalues(function: Callable[[Tensor], Tensor], a: Tensor, relative: bool) -> Tensor:
    """A smooth symmetric function of the eigenvalues, which are on its argument's last axis.

    Args:
        function: must not depend on the order of the eigenvalues.
        a: float64 or complex128 matrices.
        relative: whether the eigenvalues are positive, and the function varies with their logs.
    """
    if is_eager(a) and not needs_graph(a):
        return function(eigenvalues(a))
    values, vectors = eigensystem(a)
    change = vectors.mH @ (a - a.detach()) @ vectors
    # Second-order perturbation divides by gaps. Those that nearly vanish are widened, in this
    # term alone, where the function's symmetry turns them into a difference quotient.
    ramp = _LEAST_GAP * torch.arange(a.size(-1), dtype=values.dtype, device=a.device)
    apart = ((values.log() if relative else values) - ramp).cummax(-1).values + ramp
    apart = apart.exp() if relative else apart
    gaps = apart.unsqueeze(-1) - apart.unsqueeze(-2)
    repulsion = (squared_modulus(change) * torch.where(gaps == 0, 0.0, 1 / gaps)).sum(-1)
    second = function(apart + repulsion)
    return function(values + change.diagonal(0, -2, -1).real) + (second - second.detach())


def _exp_slopes(logs: Tensor) -> Tensor:
    """(eᵃ − eᵇ) / (a − b) for each pair."""
    a, b = logs.unsqueeze(-1), logs.unsqueeze(-2)
    return (a.maximum(b) + log_mean_decay((a - b).abs())).exp()


class _Exp(FastPath):
    def formula(self, a: Tensor) -> Tensor:
        return torch.linalg.matrix_exp(a.contiguous())

    def forward(self, a: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        logs, vectors = eigensystem(a)
        return compose(vectors, logs.exp()), (logs, vectors)

    def backward(self, grad: Tensor, needed: Any, logs: Tensor, vectors: Tensor) -> Gradients:
        return (vectors @ (vectors.mH @ grad @ vectors * _exp_slopes(logs)) @ vectors.mH,)


class _Log(FastPath):
    def formula(self, a: Tensor) -> Tensor:
        # Two Newton steps on exp, each of which makes one more derivative right.
        values, vectors = eigensystem(a)
        logs = values.log()
        change, slopes = vectors.mH @ (a - a.detach()) @ vectors, _exp_slopes(logs)
        first = torch.diag_embed(logs) + change / slopes
        reached = torch.linalg.matrix_exp(first.contiguous())
        return vectors @ (first + (change - (reached - reached.detach())) / slopes) @ vectors.mH

    def forward(self, a: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        values, vectors = eigensystem(a)
        logs = values.log()
        return compose(vectors, logs), (logs, vectors)

    def backward(self, grad: Tensor, needed: Any, logs: Tensor, vectors: Tensor) -> Gradients:
        return (vectors @ (vectors.mH @ grad @ vectors / _exp_slopes(logs)) @ vectors.mH,)


def matrix_exp(a: Tensor) -> Tensor:
    """The exponential of a Hermitian matrix."""
    return _Exp()(a)


def matrix_log(a: Tensor) -> Tensor:
    """The logarithm of a positive definite matrix."""
    return _Log()(a)
