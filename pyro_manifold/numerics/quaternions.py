"""Scalar-first unit quaternions, for closed forms on the rotations of space."""

import torch
from torch import Tensor

from .fast_path import constant
from .series import atanc_sqrt, sinc_sqrt, versine_ratio
from .tensors import dot, identity, norm


@constant
def _tables(dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The bilinear maps (p, q) ↦ conj(p) q, and (q, q) ↦ the matrix of v ↦ q v conj(q)."""
    product = torch.zeros(4, 4, 4, dtype=dtype, device="cpu")
    for i in range(4):
        product[i, i, 0] = -1
        product[0, i, i] = product[i, 0, i] = 1
    for i, j, k in [(1, 2, 3), (2, 3, 1), (3, 1, 2)]:
        product[i, j, k], product[j, i, k] = 1, -1
    conjugate = product.new_tensor([1, -1, -1, -1])
    rotation = torch.einsum("ajm,mbi,b->abij", product[:, 1:], product[..., 1:], conjugate)
    rotation = (rotation + rotation.transpose(0, 1)) / 2
    quotient = conjugate[:, None, None] * product
    return quotient.reshape(16, 4).to(device), rotation.reshape(16, 9).to(device)


def _outer(p: Tensor, q: Tensor) -> Tensor:
    return (p.unsqueeze(-1) * q.unsqueeze(-2)).flatten(-2)


def quotient(p: Tensor, q: Tensor) -> Tensor:
    """conj(p) q, the turn from ``p`` to ``q`` in the frame of ``p``."""
    return _outer(p, q) @ _tables(p.dtype, p.device)[0]


def to_matrix(q: Tensor) -> Tensor:
    """The rotation matrix of a unit quaternion."""
    return (_outer(q, q) @ _tables(q.dtype, q.device)[1]).unflatten(-1, (3, 3))


def from_matrix(rotation: Tensor) -> Tensor:
    """A quaternion of the nearest rotation to a matrix that is nearly one.

    That is the top eigenvector of a matrix that is nearly 4 q qᵀ. Its longest row is a good start
    for power iteration at every angle, where dividing by 1 + trace would fail at half turns.
    """
    form = rotation.flatten(-2) @ _tables(rotation.dtype, rotation.device)[1].T
    form = form.unflatten(-1, (4, 4)) + identity(4, form)
    square = form @ form
    longest = square.detach().diagonal(0, -2, -1).argmax(-1)[..., None, None]
    row = square.gather(-2, longest.expand(*square.shape[:-2], 1, 4))
    q = (row @ square).squeeze(-2)
    return q / norm(q)


def to_rotation_vector(q: Tensor) -> Tensor:
    """The axis times the angle, which is at most π."""
    scalar, vector = q.split_with_sizes((1, 3), -1)
    quarter_tangent = vector / (scalar + q.new_ones(()).copysign(scalar.detach()))
    return quarter_tangent * (4 * atanc_sqrt(dot(quarter_tangent, quarter_tangent)))


def from_rotation_vector(vector: Tensor) -> Tensor:
    """The inverse of ``to_rotation_vector``."""
    square = dot(vector, vector) * 0.25
    cosine = 1 - square * versine_ratio(square)
    return torch.cat([cosine, vector * (0.5 * sinc_sqrt(square))], -1)
