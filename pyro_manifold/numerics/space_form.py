"""Flat, spherical and hyperbolic space in coordinates in which every isometry is a matrix.

Points of the last two are vectors already, and a flat point x becomes (1, x, ‖x‖²). In each case
the origin is the first axis, and a bilinear form gives a level that rises with distance.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .fast_path import constant
from .lorentz import time_of
from .tensors import dot, norm, times


@dataclass(frozen=True)
class SpaceForm:
    """The space of dimension ``dim`` and of curvature ``sign``, in float64."""

    dim: int
    sign: int

    @property
    def size(self) -> int:
        """The length of an embedded point."""
        return self.dim + (1 if self.sign else 2)

    def form(self, device: torch.device) -> Tensor:
        """The matrix that gives the level: d², cosh d or −cos d."""
        return _form(self, device)

    def level(self, distance: Tensor) -> Tensor:
        """Of a distance."""
        if self.sign > 0:
            return distance.clamp(max=math.pi).cos().neg()
        return distance.cosh() if self.sign else distance.square()

    def distance(self, level: Tensor) -> Tensor:
        """The inverse of ``level``, which near zero has only half the digits."""
        if self.sign > 0:
            return level.neg().clamp(-1.0, 1.0).acos()
        return level.clamp(min=1.0).acosh() if self.sign else level.clamp(min=0.0).sqrt()

    def radius(self, embedded: Tensor) -> Tensor:
        """The distance from the origin."""
        if self.sign < 0:
            return norm(embedded[..., 1:])[..., 0].asinh()
        return self.distance(embedded @ self.form(embedded.device)[0])

    def embed(self, x: Tensor) -> Tensor:
        """The vector of a point, which need only be near the space."""
        if self.sign > 0:
            return x / norm(x)
        if self.sign < 0:
            return torch.cat([time_of(x[..., 1:]), x[..., 1:]], -1)
        return torch.cat([torch.ones_like(x[..., :1]), x, dot(x, x)], -1)

    def point(self, embedded: Tensor) -> Tensor:
        """The inverse of ``embed``."""
        return embedded if self.sign else embedded[..., 1:-1]

    def move(self, isometry: Tensor, x: Tensor) -> Tensor:
        """The image of a point."""
        return self.point(times(isometry, self.embed(x)))

    def push(self, isometry: Tensor, v: Tensor) -> Tensor:
        """The image of a tangent vector."""
        linear = isometry if self.sign else isometry[..., 1:-1, 1:-1]
        return times(linear, v)

    def invert(self, isometry: Tensor) -> Tensor:
        """With no cancellation."""
        form = self.form(isometry.device)
        return form.inverse() @ isometry.mT @ form

    def from_affine(self, affine: Tensor) -> Tensor:
        """The isometry of flat space whose usual matrix is [[A, b], [0, 1]]."""
        linear, shift = affine[..., :-1, :-1], affine[..., :-1, -1]
        isometry = affine.new_zeros(*affine.shape[:-2], self.size, self.size)
        isometry[..., 0], isometry[..., -1, -1] = self.embed(shift), 1
        isometry[..., 1:-1, 1:-1] = linear
        isometry[..., -1, 1:-1] = 2 * self.push(isometry.mT, shift)
        return isometry

    def translation_length(self, isometry: Tensor) -> Tensor:
        """The least distance by which it moves a point."""
        if self.sign:
            logs = torch.linalg.eigvals(isometry).log()
            return logs.imag.abs().amin(-1) if self.sign > 0 else logs.real.amax(-1)
        change = (isometry - torch.eye(self.size).to(isometry))[..., 1:-1, :-1]
        shift, turn = change[..., :1], change[..., 1:]
        return norm((shift - turn @ torch.linalg.pinv(turn, atol=1e-8) @ shift)[..., 0])[..., 0]


@constant
def _form(space: SpaceForm, device: torch.device) -> Tensor:
    form = -torch.eye(space.size, dtype=torch.float64, device=device)
    if space.sign < 0:
        form[0, 0] = 1
    if space.sign == 0:
        form *= 2
        form[0, 0], form[-1, -1], form[0, -1], form[-1, 0] = 0, 0, 1, 1
    return form
