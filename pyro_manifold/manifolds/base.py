"""The interface that a space implements to gain the generic distributions and transforms."""

import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions.constraints import Constraint

from ..numerics.tensors import first_failure, shape_of

TOLERANCE = 1e-3  # admits data typed to four digits


class Manifold(ABC):
    """A Riemannian manifold: immutable, hashable and picklable.

    Points and tangent vectors are tensors that end in ``event_shape``. Any axes in front are
    batch axes, and they broadcast.
    """

    dim: int
    remedy = "Remove or repair that point."

    @property
    @abstractmethod
    def event_shape(self) -> torch.Size:
        """The shape of one point."""

    @property
    @abstractmethod
    def injectivity_radius(self) -> float:
        """The distance up to which ``exp`` is one to one."""

    @property
    @abstractmethod
    def log_volume(self) -> float:
        """The log of the total Riemannian volume, which may be infinite."""

    @property
    def constraint(self) -> "OnManifold":
        """The support of laws on this space, and the constraint to give ``pyro.param``."""
        return OnManifold(self)

    @abstractmethod
    def deviation(self, x: Tensor) -> Tensor:
        """How far each of ``x`` lies from the manifold; NaN or infinite if it is not finite."""

    @abstractmethod
    def project(self, x: Tensor) -> Tensor:
        """The nearest point of the manifold, in its standard form."""

    @abstractmethod
    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """Where the geodesic from ``x`` with velocity ``v`` is after unit time."""

    @abstractmethod
    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """A shortest tangent vector at ``x`` whose ``exp`` is ``y``."""

    @abstractmethod
    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """The metric: the inner product of two tangent vectors at ``x``."""

    @abstractmethod
    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Carry ``v`` in parallel from ``x`` to ``y``, along the geodesic that ``log`` picks."""

    @abstractmethod
    def log_volume_density(self, x: Tensor, y: Tensor) -> Tensor:
        """The log of the factor by which ``exp`` at ``x`` scales volume near ``y``."""

    @abstractmethod
    def from_coordinates(self, x: Tensor, coordinates: Tensor) -> Tensor:
        """The tangent vector at ``x`` with these ``dim`` coordinates in an orthonormal frame.

        The frame is a fixed function of ``x``, but need not be continuous in it.
        """

    @abstractmethod
    def to_coordinates(self, x: Tensor, v: Tensor) -> Tensor:
        """The inverse of ``from_coordinates``."""

    @abstractmethod
    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The geodesic distance. Where it has a corner, at ``x`` = ``y``, its gradient is zero."""

    def squared_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The squared distance, whose higher derivatives are right at ``x`` = ``y`` too."""
        v = self.log(x, y)
        return self.inner(x, v, v)

    def check_shape(self, name: str, x: Tensor) -> None:
        """Raise a ``ValueError`` unless ``x`` ends in ``event_shape``."""
        if not self.constraint.fits(x):
            raise ValueError(
                f"{name} has shape {tuple(x.shape)}, but points of {self} have shape "
                f"{tuple(self.event_shape)} on their last axes. {self.remedy}"
            )

    def _largest_deviation(self, x: Tensor) -> float:
        return self.deviation(x).max().item()

    def check_points(self, name: str, x: Tensor) -> None:
        """Raise a ``ValueError`` that names the first of ``x`` to lie off the manifold."""
        x = x.detach()
        if x.numel() == 0 or self._largest_deviation(x) <= TOLERANCE:
            return
        deviation = self.deviation(x)
        label, index = first_failure(name, deviation.double() <= TOLERANCE)
        if not x[index].isfinite().all():
            raise ValueError(f"{label} holds NaN or infinity. Remove or repair that point.")
        raise ValueError(
            f"{label} is {deviation[index].item():.3g} away from {self}, "
            f"and at most {TOLERANCE} is allowed. {self.remedy}"
        )


class CompactManifold(Manifold):
    """A manifold of finite volume, embedded so that its isometries are orthogonal maps.

    ``from_ambient`` therefore carries a standard normal vector to the uniform law.
    """

    @property
    @abstractmethod
    def ambient_shape(self) -> torch.Size:
        """The shape of an embedded point."""

    @abstractmethod
    def to_ambient(self, x: Tensor) -> Tensor:
        """The embedding."""

    @abstractmethod
    def from_ambient(self, z: Tensor) -> Tensor:
        """The point whose embedding is nearest to ``z``."""


class IsotropicManifold(Manifold):
    """A manifold that looks the same from every point and in every direction."""

    @abstractmethod
    def log_shell_area(self, r: Tensor) -> Tensor:
        """The log area of the set of points at distance ``r`` from a point."""

    def from_polar(self, x: Tensor, r: Tensor, direction: Tensor) -> Tensor:
        """The point at distance ``r`` from ``x``, along a unit vector of ``dim`` coordinates.

        For derivatives in ``x`` the direction moves by parallel transport. Any orthonormal frame
        would be unbiased, but this one adds no twist and so no variance.
        """
        x = self.project(x)
        fixed = x.detach()
        v = self.from_coordinates(fixed, r.unsqueeze(-1) * direction)
        return self.exp(x, self.transport(fixed, x, v))


@dataclass(frozen=True, repr=False)
class OnManifold(Constraint):
    """The constraint that a tensor holds points of ``manifold``, to within 1e-3."""

    manifold: Manifold

    @property
    def event_dim(self) -> int:  # type: ignore[override]
        return len(self.manifold.event_shape)

    def fits(self, value: Tensor) -> bool:
        """Whether ``value`` ends in the shape of a point."""
        shape = self.manifold.event_shape
        return shape_of(value)[max(0, value.dim() - len(shape)) :] == shape

    def check(self, value: Tensor) -> Tensor:
        return (self.manifold.deviation(value) <= TOLERANCE) & self.fits(value)

    def __repr__(self) -> str:
        return f"{self.manifold}.constraint"


@dataclass(frozen=True, repr=False)
class Dimensioned:
    """A mixin for the spaces that their dimension identifies."""

    dim: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", operator.index(self.dim))
        if self.dim < 1:
            raise ValueError(f"{type(self).__name__} needs dim of at least 1, not {self.dim}.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dim})"
