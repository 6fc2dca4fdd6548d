"""The Dirichlet domain of the group that some isometries generate.

In flat space and in Klein's model, the side of the bisector between the origin and its image that
holds the origin is a half-space k · q ≤ 1. The domain is where these meet.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from .deck_group import DeckGroup
from .roots import log_unit_sphere_area
from .space_form import SpaceForm
from .wrapping import Growth

_MAX_ROUNDS = 40
_MAX_FACES = 240
_SAME = 1e-5  # elements that differ by less, relative to their size, are one
_SAME_AS_IDENTITY = 1e-4  # a product that cancels to it has lost more digits
_LEAST_LENGTH = 1e-3  # of a closed geodesic; in flat space, relative to the shortest generator


def group_of(space: SpaceForm, generators: Tensor) -> DeckGroup:
    """Raises a ``ValueError`` unless the group is discrete, with no fixed points or cusps."""
    generators = torch.cat([generators, space.invert(generators)])
    unit = 1.0 if space.sign else space.radius(generators[..., 0]).min().item()
    faces = _faces(space, _distinct(space, generators, unit), unit)
    shortest = space.radius(faces[..., 0]).min().item()
    radius, log_volume = _extent(space, faces)
    growth = Growth(shortest, space.dim, space.sign < 0)
    group = DeckGroup(space, faces, growth, radius, log_volume)
    # A shortest closed geodesic crosses the domain, or its core if that is unbounded.
    core = radius if radius < math.inf else space.radius(faces[..., 0]).max().item() / 2
    near = faces if space.sign > 0 else group.elements(2 * core + shortest)[0][1:]
    spacing = space.translation_length(near).min().item()
    if spacing < _LEAST_LENGTH * unit:
        raise _refusal("has an element with a fixed point or a cusp")
    cyclic = len(faces) == 2 and space.sign <= 0
    return replace(group, growth=Growth(spacing, 1) if cyclic else replace(growth, spacing=spacing))


def _refusal(fault: str) -> ValueError:
    return ValueError(
        f"The group that generators give {fault}, so the quotient is not a manifold that is "
        "supported. Check them, and give them in float64: rounding breaks a group's relations."
    )


def _distinct(space: SpaceForm, elements: Tensor, unit: float) -> Tensor:
    """Without repeats and the identity."""
    eye = torch.eye(space.size).to(elements)
    units = eye.sum(0) if space.sign else eye.new_tensor([1, *[unit] * space.dim, unit**2])
    rows = (torch.cat([eye[None], elements]) * units / units[:, None]).nan_to_num().flatten(1)
    rows = rows / rows.norm(dim=-1, keepdim=True)
    kept = torch.ones(len(rows), dtype=torch.bool, device=rows.device)
    for index, row in enumerate(rows):
        if kept[index]:
            kept[index + 1 :] &= (rows[index + 1 :] - row).norm(dim=-1) > (
                _SAME if index else _SAME_AS_IDENTITY
            )
    elements = elements[kept[1:]]
    if not len(elements) or not space.radius(elements[..., 0]).min() > _LEAST_LENGTH * unit:
        raise _refusal("is trivial, is not discrete, or has an element with a fixed point")
    return elements


def _faces(space: SpaceForm, faces: Tensor, unit: float) -> Tensor:
    """Add products of two faces until none cuts the domain. Then it is the group's (Poincaré)."""
    generators = faces
    for _ in range(_MAX_ROUNDS):
        products = (faces[:, None] @ torch.cat([faces, generators])).flatten(0, 1)
        pool = _distinct(space, torch.cat([faces, products, space.invert(products)]), unit)
        # A finite group keeps every element.
        kept = torch.ones(len(pool), dtype=torch.bool) if space.sign > 0 else _cuts(space, pool)
        if kept[: len(faces)].all() and not kept[len(faces) :].any():
            trial = DeckGroup(space, faces, Growth(unit, space.dim), math.inf, math.inf)
            rest = trial.reduce(space.point(generators[..., 0]))[1] @ generators
            missed = rest[space.radius(rest[..., 0]) > _SAME_AS_IDENTITY * unit]
            if not len(missed):
                return faces
            faces = _distinct(space, torch.cat([faces, missed, space.invert(missed)]), unit)
        else:
            faces = pool[kept.to(pool.device)]
        if len(faces) > _MAX_FACES:
            break
    raise _refusal(f"is not discrete, or has a domain with over {_MAX_FACES} faces")


def _duals(space: SpaceForm, elements: Tensor) -> np.ndarray:
    images = elements[..., 0].numpy()
    if space.sign:
        return images[:, 1:] / (images[:, :1] - 1)
    return 2 * images[:, 1:-1] / images[:, -1:]


def _cuts(space: SpaceForm, elements: Tensor) -> Tensor:
    """Whether each half-space cuts the rest: a problem of least distance, solved by NNLS."""
    from scipy.optimize import nnls  # slow to import, and seldom needed

    duals = _duals(space, elements)
    duals = duals if space.sign else duals / np.abs(duals).max()
    kept, target = np.zeros(len(duals), dtype=bool), np.eye(space.dim + 1)[-1]

    def cuts(index: int) -> bool:
        kept[index] = False
        system = -np.vstack([duals[kept], -duals[index]]).T
        system = np.vstack([system, [*[-1.0] * kept.sum(), 1 + 1e-6]])
        residual = nnls(system, target)[1]  # (1 + ‖k‖²)^(−½), at the nearest k that it cuts off
        return residual > (math.sqrt(0.5) + 1e-9 if space.sign else 1e-6)

    order = np.argsort(np.square(duals).sum(-1))[::-1]
    for index in [*order, *order]:  # gather candidates, nearest first, and then prune them
        kept[index] = cuts(index)
    return torch.from_numpy(kept)


def _extent(space: SpaceForm, faces: Tensor) -> tuple[float, float]:
    """The domain's radius and log volume."""
    from scipy.spatial import ConvexHull

    if space.sign > 0:
        return math.pi, log_unit_sphere_area(space.dim) - math.log(len(faces) + 1)
    duals = _duals(space, faces)
    if space.dim == 1:
        return 1 / np.abs(duals).max().item(), math.log(2 / np.abs(duals).max())
    if np.linalg.matrix_rank(duals - duals[0], 1e-9 * np.abs(duals).max()) < space.dim:
        return math.inf, math.inf
    planes = ConvexHull(duals).equations
    if planes[:, -1].max() > (-1 - 1e-7 if space.sign else -1e-9 * np.abs(duals).max()):
        return math.inf, math.inf
    corners = planes[:, :-1] / -planes[:, -1:]
    lengths = np.linalg.norm(corners, axis=-1)
    if not space.sign:
        return lengths.max().item(), math.log(ConvexHull(corners).volume)
    # The area is that of the triangles between the origin and each side.
    order = np.argsort(np.arctan2(corners[:, 1], corners[:, 0]))
    ball = (corners @ [1, 1j] / (1 + np.sqrt(1 - lengths**2)))[order]
    area = -2 * np.angle(1 - ball.conj() * np.roll(ball, -1)).sum()
    return math.atanh(lengths.max()), math.log(area)
