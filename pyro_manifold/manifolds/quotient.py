"""Quotients of flat, spherical and hyperbolic space by discrete groups of isometries."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..numerics.deck_group import DeckGroup
from ..numerics.dirichlet import group_of
from ..numerics.entrywise import entrywise
from ..numerics.fast_path import constant, replayed
from ..numerics.space_form import SpaceForm
from ..numerics.tensors import TensorLike, first_failure, in_double, promote
from .base import Manifold
from .converters import from_half_space
from .euclidean import Euclidean
from .hyperbolic import Hyperbolic
from .sphere import Sphere
from .symmetric import IsotropicManifold


class QuotientManifold(Manifold):
    """A point is any of its lifts to ``cover``, and a tangent vector belongs to that lift.

    Results lie in the fundamental domain, which holds the lift that is nearest to the origin:
    zero in flat space, and otherwise the first axis.
    """

    cover: IsotropicManifold

    @abstractmethod
    def _build_group(self) -> DeckGroup:
        """Called once for all equal manifolds."""

    @property
    def group(self) -> DeckGroup:
        """The covering group."""
        return _group(self)

    @property
    def dim(self) -> int:  # type: ignore[override]
        return self.cover.dim

    @property
    def remedy(self) -> str:  # type: ignore[override]
        return self.cover.remedy

    @property
    def event_shape(self) -> torch.Size:
        return self.cover.event_shape

    @property
    def injectivity_radius(self) -> float:
        return self.group.growth.spacing / 2

    @property
    def log_volume(self) -> float:
        return self.group.log_volume

    def deviation(self, x: Tensor) -> Tensor:
        return self.cover.deviation(x).masked_fill(x.abs().amax(-1) > self.group.limit, torch.inf)

    def _fault(self, x: Tensor) -> str:
        if x.abs().max() > self.group.limit:
            return "is so far from the origin that rounding has lost its place in the domain."
        return self.cover._fault(x)

    def rounding_error(self, x: Tensor, y: Tensor) -> Tensor:
        return self.cover.rounding_error(x, y)

    def project(self, x: TensorLike) -> Tensor:
        """Reduce to the fundamental domain. Arrays and lists are accepted."""
        (x,) = promote(x)
        self.check_shape("x", x)
        # A point that rounding has put just outside stays where it is.
        tolerance = 16 * torch.finfo(x.dtype).eps
        return replayed(lambda x: self.group.reduce(x, tolerance)[0], x.double()).to(x.dtype)

    def _lift(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest lift, and the element that takes it to ``y``."""
        group, space = self.group, self.group.space
        (x, x_element), (y, y_element) = group.reduce(x), group.reduce(y)
        element = space.invert(x_element) @ entrywise(group.closest, [x, y], [1, 1])[1]
        lift = space.point(space.embed(space.move(element, y)))
        return lift, space.invert(element @ y_element)

    @in_double
    def nearest_lift(self, x: Tensor, y: Tensor) -> Tensor:
        """The lift of ``y`` that is nearest in ``cover`` to ``x`` as it is given."""
        return replayed(lambda x, y: self._lift(x, y)[0], x, y)

    @in_double
    def squared_distance(self, x: Tensor, y: Tensor) -> Tensor:
        x = self.project(x)
        return self.cover.squared_distance(x, self.nearest_lift(x, y))

    @in_double
    def from_normal(self, x: Tensor, coordinates: Tensor) -> Tensor:
        return self.project(self.cover.from_normal(x, coordinates))

    @in_double
    def to_normal(self, x: Tensor, y: Tensor) -> Tensor:
        return self.cover.to_normal(x, self.nearest_lift(x, y))

    @in_double
    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        def carry(x: Tensor, y: Tensor, v: Tensor) -> Tensor:
            lift, element = self._lift(x, y)
            return self.group.space.push(element, self.cover.transport(x, lift, v))

        return replayed(carry, x, y, v)

    def log_volume_density(self, x: Tensor, y: Tensor) -> Tensor:
        return self.cover.roots[0].log_volume_density(self.squared_distance(x, y).unsqueeze(-1))

    def from_coordinates(self, x: Tensor, coordinates: Tensor) -> Tensor:
        return self.cover.from_coordinates(x, coordinates)

    def to_coordinates(self, x: Tensor, v: Tensor) -> Tensor:
        return self.cover.to_coordinates(x, v)


@constant
def _group(manifold: QuotientManifold) -> DeckGroup:
    with torch.device("cpu"):
        return manifold._build_group()


@dataclass(frozen=True, init=False, repr=False)
class Quotient(QuotientManifold):
    """The quotient of ``cover`` by the group that ``generators`` generate.

    The group has to be discrete, with no fixed points and no cusps.

    Args:
        cover: ``Euclidean(dim)``, ``Sphere(dim)`` for dim > 1, or ``Hyperbolic(2)``.
        generators: isometries, stacked on the first axis and exact to 1e-9. In flat space they are
            translation vectors or matrices [[A, b], [0, 1]], and on a sphere orthogonal matrices.
            In the hyperbolic plane they are Lorentz matrices, or the 2 × 2 real matrices of Möbius
            maps of the half-plane.

    Example:
        >>> glide, shift = [[1, 0, 2], [0, -1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 3], [0, 0, 1]]
        >>> klein_bottle = Quotient(Euclidean(2), [glide, shift])
        >>> klein_bottle.project([2.25, 0.5])
        tensor([ 0.2500, -0.5000])
    """

    cover: IsotropicManifold
    generators: tuple[Any, ...]

    def __init__(self, cover: IsotropicManifold, generators: TensorLike) -> None:
        curved = cover == Hyperbolic(2) or (isinstance(cover, Sphere) and cover.dim > 1)
        if not curved and not isinstance(cover, Euclidean):
            raise ValueError(
                f"cover is {cover!r}, but Quotient supports Euclidean(dim), Sphere(dim) for "
                "dim > 1, and Hyperbolic(2)."
            )
        given, _ = promote(generators, np.zeros(()))
        object.__setattr__(self, "cover", cover)
        object.__setattr__(self, "generators", _frozen(given.tolist()))
        _group(self)  # refuses bad generators now

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.cover}, {self.generators})"

    def _build_group(self) -> DeckGroup:
        space = SpaceForm(self.dim, int(self.cover.roots[0].curvature))
        return group_of(
            space, _isometries(space, torch.tensor(self.generators, dtype=torch.float64))
        )


def _frozen(values: Any) -> Any:
    return tuple(map(_frozen, values)) if isinstance(values, list) else values


def _isometries(space: SpaceForm, given: Tensor) -> Tensor:
    """Checked matrices for ``space``, from generators in any of the forms that users hold."""
    size = space.dim + 1
    if not space.sign and given.shape[1:] == (space.dim,):
        shifts, given = given, torch.eye(size).to(given).repeat(len(given), 1, 1)
        given[:, :-1, -1] = shifts
    if space.sign < 0 and given.shape[1:] == (2, 2) and (given.det() > 0).all():
        given = _from_moebius(given)
    if given.shape[1:] != (size, size):
        raise ValueError(
            f"generators has shape {tuple(given.shape)}, but must be a stack of {size} × {size} "
            "matrices, of translations in flat space, or of Möbius maps with positive determinants."
        )
    isometries, form = given if space.sign else space.from_affine(given), space.form(given.device)
    error, scale = isometries.mT @ form @ isometries - form, isometries.abs().mT @ form.abs()
    valid = (error.abs() <= 1e-9 * (scale @ isometries.abs() + 1)).flatten(1).all(-1)
    if not space.sign:
        valid &= (given[:, -1] == torch.eye(size)[-1]).all(-1)
    if not (valid := valid & ((given[:, 0, 0] > 0) | (space.sign >= 0))).all():
        raise ValueError(
            f"{first_failure('generators', valid)[0]} is not an isometry to within 1e-9. Check its "
            "entries, and compute them in float64."
        )
    return isometries


def _from_moebius(maps: Tensor) -> Tensor:
    """The linear map that agrees with each on three points."""
    z = torch.tensor([1j, 2j, 1 + 1j], dtype=torch.complex128)
    (a, b), (c, d) = maps.permute(1, 2, 0).unsqueeze(-1)
    before, after = (from_half_space(torch.view_as_real(w)) for w in (z, (a * z + b) / (c * z + d)))
    return torch.linalg.solve(before.expand_as(after), after).mT
