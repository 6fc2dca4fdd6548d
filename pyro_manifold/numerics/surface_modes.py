"""The low eigenfunctions of a compact hyperbolic surface, by the Rayleigh-Ritz method.

Each trial function is the bump exp(−κ cosh d) summed over the orbit of a node, so it is a smooth
function on the surface. Two bumps have a closed-form inner product, and so do their gradients: no
mesh or quadrature is needed. The eigenfunctions are then convolved with the bump once more, which
only scales the true ones and squares the error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor

from .blocks import BLOCK_SIZE
from .deck_group import CELL, DeckGroup
from .fast_path import FastPath, Gradients, constant
from .tensors import broadcast, dot

_DECAY = 27.0  # modes and overlaps are cut where they have fallen by this many nats
_SHARPNESS = 9.0  # κ
_REACH = 2 * math.acosh(1 + _DECAY / (2 * _SHARPNESS))
_GAP = 0.2  # the farthest that a point lies from a node
_MAX_RADIUS, _MAX_AREA = 5.8, 120.0  # just over those of genus 10


def modes_from(group: DeckGroup) -> float:
    """The time from which the heat kernel is nowhere so small that a sum of modes would cancel."""
    return max(0.25, group.radius**2 / 48)


@dataclass
class SurfaceModes(FastPath):
    """Maps reduced points to the values of orthonormal eigenfunctions, on a last axis.

    Args:
        group: of the surface.
        eigenvalues: ascending, from zero.
        centres: each node's images near the domain, of shape (nodes, images, 3). Their spatial
            coordinates are negated, so that a product with a point is cosh d.
        weights: of each node in each eigenfunction.
    """

    group: DeckGroup
    eigenvalues: Tensor
    centres: Tensor
    weights: Tensor
    _nearby: dict[tuple[float, ...], Tensor] = field(default_factory=dict)

    def _near(self, cell: Tensor) -> Tensor:
        """The centres that matter in a cell."""
        if (key := tuple(cell.tolist())) not in self._nearby:
            levels = self.centres @ cell
            count = int((levels < math.cosh(_REACH + CELL * 0.8)).sum(-1).max())
            order = levels.topk(count, largest=False).indices
            self._nearby[key] = self.centres.take_along_dim(order.unsqueeze(-1), 1)
        return self._nearby[key]

    def by_cells(self, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
        """``function(centres, *operands)``, of which the first are points, a block at a time."""
        shape = broadcast(**{f"operand {i}": each.shape[:-1] for i, each in enumerate(operands)})
        flat = [each.expand(*shape, -1).reshape(-1, each.size(-1)) for each in operands]
        template = function(self.centres[:, :1], *(each[:0] for each in flat))
        result = template.new_empty(shape.numel(), template.size(-1))
        for cell, rows, _ in self.group.cells(flat[0].nan_to_num(1.0, 1.0, 1.0)):
            centres = self._near(cast(Tensor, cell))
            for block in rows.split(max(1, 2 * BLOCK_SIZE // centres.numel())):
                result[block] = function(centres, *(each[block] for each in flat))
        return result.view(*shape, template.size(-1))

    def _values(self, centres: Tensor, x: Tensor) -> Tensor:
        return _overlap(_half(_products(x, centres))).sum(-2) @ self.weights

    def _slope(self, centres: Tensor, x: Tensor, coefficients: Tensor) -> Tensor:
        """The derivative of a sum of eigenfunctions in the three coordinates."""
        terms = _overlap_and_slope(x, centres)[1] * (coefficients @ self.weights.T).unsqueeze(-2)
        return terms.flatten(-2) @ centres.transpose(0, 1).flatten(0, 1)

    def formula(self, x: Tensor) -> Tensor:
        return self._values(self.centres, x)

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.by_cells(self._values, x), [x]

    def backward(self, grad: Tensor, needed: Any, x: Tensor) -> Gradients:
        return (self.by_cells(self._slope, x, grad),)

    def _potential(self, change: Tensor) -> Tensor:
        return torch.nn.functional.pad(change[..., 1:] / self.eigenvalues[1:], (1, 0))

    def velocity(self, x: Tensor, density: Tensor, change: Tensor) -> Tensor:
        """The flow that changes a density, both given as coefficients, by Moser's construction."""
        slope = self._slope(self.centres, x, self._potential(change))
        return _raised(x, slope) / dot(self.formula(x), density)

    def velocity_pull(self, centres: Tensor, x: Tensor, density: Tensor, grad: Tensor) -> Tensor:
        """The gradient of ``velocity`` in the change."""
        overlaps, slopes = _overlap_and_slope(x, centres)
        slopes = slopes.mul_(_products(_raised(x, grad), centres)).sum(-2)
        return self._potential(slopes @ self.weights) / dot(
            overlaps.sum(-2) @ self.weights, density
        )


def _raised(x: Tensor, slope: Tensor) -> Tensor:
    """The gradient along the hyperboloid, from the derivatives in the three coordinates."""
    return torch.cat([-slope[..., :1], slope[..., 1:]], -1) + dot(slope, x) * x


def _products(x: Tensor, centres: Tensor) -> Tensor:
    """With images on the second last axis, and nodes on the last."""
    return torch.einsum("...c,nic->...in", x, centres)


def _half(cosh: Tensor) -> Tensor:
    """cosh(d/2), from cosh d."""
    return cosh.add(1.0).mul_(0.5).sqrt_()


def _overlap(half: Tensor) -> Tensor:
    """∫ f g for two bumps, suitably scaled."""
    exponent = torch.rsub(half, 2 * _SHARPNESS, alpha=2 * _SHARPNESS)
    return exponent.clamp(min=-100.0).exp_() / half  # underflow is slow


def _overlap_and_slope(x: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """The second is the derivative in cosh d."""
    overlaps = _overlap(half := _half(_products(x, centres)))
    return overlaps, overlaps * (half.reciprocal() + 2 * _SHARPNESS) / (half * -4)


@dataclass
class MoserStep(FastPath):
    """The identity on draws from a sum of modes, with two derivatives in its coefficients."""

    modes: SurfaceModes

    def formula(self, x: Tensor, coefficients: Tensor) -> Tensor:
        # One midpoint step, of a length that is zero in value only.
        fixed = coefficients.detach()
        change = coefficients - fixed
        middle = x + self.modes.velocity(x, fixed, change) / 2
        return x + self.modes.velocity(middle, fixed + change / 2, change)

    def forward(self, x: Tensor, coefficients: Tensor) -> tuple[Tensor, list[Tensor]]:
        return x.clone(), [x, coefficients]

    def backward(self, grad: Tensor, needed: Any, x: Tensor, coefficients: Tensor) -> Gradients:
        return None, self.modes.by_cells(self.modes.velocity_pull, x, coefficients, grad)


@constant
def surface_modes(group: DeckGroup, device: torch.device) -> SurfaceModes:
    """Those that matter from the time ``modes_from``."""
    time, signs = modes_from(group), group.space.form(group.faces.device).diagonal()
    radius = group.radius + _REACH + 0.3
    nodes, orbits = _nodes(group, radius)
    mass, stiffness = torch.stack(
        [_inner_products(nodes @ (each * signs).T) for each in orbits], -1
    )
    sizes, axes = torch.linalg.eigh((mass + mass.T) / 2)
    # Rounding grows with the size of the domain, and the asymmetry measures it.
    noise = (mass - mass.T).norm(dim=-1).max() + 1e-15 * sizes[-1]
    basis = (axes * sizes.rsqrt())[:, sizes > 100 * noise]
    eigenvalues, vectors = torch.linalg.eigh(basis.T @ (stiffness + stiffness.T) @ basis / 2)
    eigenvalues[0] = 0
    kept = eigenvalues * time < _DECAY
    far = signs.new_tensor([100 * math.cosh(radius), 0, 0])
    centres = torch.nn.utils.rnn.pad_sequence([each * signs - far for each in orbits], True) + far
    weights = basis @ vectors[:, kept] / _gain(eigenvalues[kept])
    return SurfaceModes(group, eigenvalues[kept].to(device), centres.to(device), weights.to(device))


def _inner_products(cosh: Tensor) -> Tensor:
    """∫ f g and ∫ ∇f · ∇g, summed over the last axis. The second is minus the first's Laplacian."""
    half = _half(cosh)
    mass, rate = _overlap(half), 2 * _SHARPNESS * half
    bend = (1 - half**-2) * (rate**2 + 2 * rate + 2) - (3 - half**-2) * (rate + 1)
    return torch.stack([mass.sum(-1), (mass * bend).sum(-1) / -4])


def _gain(eigenvalues: Tensor) -> Tensor:
    """The factor by which convolution with a bump scales an eigenfunction: a Bessel function."""
    steps = torch.arange(-60, 61).to(eigenvalues) * (0.2 / math.sqrt(_SHARPNESS))
    waves = (torch.complex(eigenvalues - 0.25, 0 * eigenvalues).sqrt()[:, None] * steps).cos().real
    return waves @ (_SHARPNESS * (1 - steps.cosh())).exp() * (0.2 * math.sqrt(2 / _SHARPNESS))


def _nodes(group: DeckGroup, radius: float) -> tuple[Tensor, list[Tensor]]:
    """Nodes that leave no point ``_GAP`` away, and each one's images within ``radius``."""
    if group.radius > _MAX_RADIUS or group.log_volume > math.log(_MAX_AREA):
        raise ValueError(
            f"On a surface this large, the heat kernel is limited to times below "
            f"{modes_from(group):.3g}. Every time is supported up to genus 10."
        )
    # A sunflower spiral spreads candidates evenly over the disk that holds the domain.
    count = int(2 * math.pi * (math.cosh(group.radius) - 1) * 8 / _GAP**2)
    steps = torch.arange(count).to(group.faces) + 0.5
    cosh, angle = 1 + steps * (_GAP**2 / (16 * math.pi)), steps * (math.pi * (3 - math.sqrt(5)))
    sinh = (cosh**2 - 1).sqrt()
    candidates = torch.stack([cosh, sinh * angle.cos(), sinh * angle.sin()], -1)
    candidates = candidates[group.contains(candidates)]
    rows = candidates @ group.space.form(candidates.device)
    elements = group.elements(radius + group.radius)[0]
    tops = elements[:, 0].contiguous()
    levels, nodes, orbits = torch.full_like(rows[:, 0], math.inf), [], []
    while levels.max() > math.cosh(_GAP):
        nodes.append(candidates[levels.argmax()])
        near = elements[(tops @ nodes[-1] < math.cosh(radius)).nonzero()[:, 0]]
        orbits.append(group.space.embed(near @ nodes[-1]))
        close = orbits[-1][orbits[-1][:, 0] < math.cosh(group.radius + 3 * _GAP + 1)]
        levels = torch.minimum(levels, (rows @ close.T).amin(-1))
    return torch.stack(nodes), orbits
