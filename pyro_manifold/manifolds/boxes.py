"""Spaces of up to three dimensions as images of boxes, for quadrature."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch

import torch
from torch import Tensor

from ..numerics.cubature import Axis
from ..numerics.tensors import identity
from .base import Manifold
from .hyperbolic import lift
from .hyperbolic_quotients import HyperbolicCylinder, HyperbolicSurface
from .positive_definite import SPD
from .product import Product
from .symmetric import SymmetricSpace
from .torus import Torus

_OUTWARD = (0.0, 1.5, 4.0, 10.0, 22.0, 36.0, 40.0)
_RAY = Axis(_OUTWARD, open_above=True)
_LINE = Axis((*(-cut for cut in _OUTWARD[:0:-1]), *_OUTWARD), True, True)
_TURN = Axis((-math.pi, 0.0, math.pi))


@dataclass(frozen=True)
class Box:
    """``place`` maps rows of coordinates to points, and to the log of the volume element."""

    axes: list[Axis]
    place: Callable[[Tensor], tuple[Tensor, Tensor]]


def box_of(manifold: Manifold) -> Box:
    """Raises a ``ValueError`` for a space that has none."""
    return (_box if getattr(manifold, "dim", 4) <= 3 else _box.dispatch(Manifold))(manifold)


@singledispatch
def _box(manifold: Manifold) -> Box:
    raise ValueError(
        f"manifold is {manifold!r}, but quadrature supports these, up to dimension 3: Euclidean, "
        "Circle, Torus, Sphere, Hyperbolic, SpecialOrthogonal, Grassmann, SPD, HyperbolicCylinder, "
        "HyperbolicSurface, and a Product of them."
    )


@_box.register
def _(space: SymmetricSpace) -> Box:
    """Polar coordinates. In flat space the distance is the sinh of the first."""
    (roots,), dim, event = space.roots, space.dim, space.event_shape
    if space.is_complex:
        return _box.dispatch(Manifold)(space)
    flat = roots.is_euclidean and event.numel() == dim and len(event) == 1
    if roots.upper == math.inf:
        radial = _RAY if dim > 1 else _LINE
    else:
        radial = Axis((0.0 if dim > 1 else -roots.upper, roots.upper * (dim > 1) / 2, roots.upper))

    def place(coordinates: Tensor) -> tuple[Tensor, Tensor]:
        first, *angles = coordinates.unbind(-1)
        r, direction = first.sinh() if flat else first, [torch.ones_like(first)]
        log_volume = first.cosh().log() if flat else torch.zeros_like(first)
        for k, angle in enumerate(angles):
            direction = [angle.cos(), *(each * angle.sin() for each in direction)]
            log_volume = log_volume + roots.log_sine(r) + (angle.sin().log() if k else 0.0)
        base = identity(max((1, *event)), r)[: max((1, *event[1:]))].T.reshape(event)
        v = r.unsqueeze(-1) * torch.stack(direction, -1)
        return space.from_normal(base * 0 if flat else base, v), log_volume

    return Box([radial, _TURN, Axis((0.0, math.pi))][:dim], place)


@_box.register
def _(space: Torus) -> Box:
    return Box([_TURN] * space.dim, lambda angles: (angles, angles[:, 0] * 0))


@_box.register
def _(space: SPD) -> Box:
    """A 2 × 2 matrix is a scale times a point of a hyperbolic plane, with both metrics doubled."""
    if space.n == 1:
        return _box.dispatch(SymmetricSpace)(space)

    def place(coordinates: Tensor) -> tuple[Tensor, Tensor]:
        log_scale, r, angle = coordinates.unbind(-1)
        cosh, along, across = r.cosh(), r.sinh() * angle.cos(), r.sinh() * angle.sin()
        entries = torch.stack([cosh + along, across, across, cosh - along], -1)
        points = (entries * log_scale.exp().unsqueeze(-1)).unflatten(-1, (2, 2))
        return points, r.sinh().log() + 1.5 * math.log(2)

    # Further out, a matrix is singular to rounding.
    return Box([_LINE, Axis((0.0, 2.0, 6.0, 14.0, 15.0), open_above=True), _TURN], place)


@_box.register
def _(space: HyperbolicCylinder) -> Box:
    def place(coordinates: Tensor) -> tuple[Tensor, Tensor]:
        along, across = coordinates.unbind(-1)
        spatial = torch.stack([across.cosh() * along.sinh(), across.sinh()], -1)
        return lift(spatial), across.cosh().log()

    return Box([Axis((-space.length / 2, space.length / 2)), _LINE], place)


@_box.register
def _(space: HyperbolicSurface) -> Box:
    """The side and the place along it, and then the share of the way there from the centre."""
    step = math.pi / (2 * space.genus)
    cosh = 1 / math.tan(step / 2)  # of the distance to a side's middle, and to its ends from there
    sinh, length = math.sqrt(cosh**2 - 1), 2 * math.acosh(cosh)

    def place(coordinates: Tensor) -> tuple[Tensor, Tensor]:
        position, share = coordinates.unbind(-1)
        along = (position - position.round()) * length
        reach = (cosh * along.cosh()).acosh()
        r, angle = share * reach, (along.tanh() / sinh).atan() + step * position.round()
        spatial = r.sinh().unsqueeze(-1) * torch.stack([angle.cos(), angle.sin()], -1)
        return lift(spatial), (r.sinh() * reach * (length * sinh) / reach.sinh().square()).log()

    return Box([Axis(tuple(k - 0.5 for k in range(4 * space.genus + 1))), Axis((0.0, 1.0))], place)


@_box.register
def _(space: Product) -> Box:
    boxes = [_box(factor) for factor in space.factors]

    def place(coordinates: Tensor) -> tuple[Tensor, Tensor]:
        parts = zip(boxes, coordinates.split([len(box.axes) for box in boxes], -1), strict=True)
        points, log_volumes = zip(*(box.place(part) for box, part in parts), strict=True)
        return space.join(*points), torch.stack(log_volumes).sum(0)

    return Box([axis for box in boxes for axis in box.axes], place)
