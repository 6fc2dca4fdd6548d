"""What the laws about a unit vector share."""

from torch import Tensor
from torch.distributions import constraints

from ..manifolds import Sphere
from ..numerics.tensors import TensorLike, promote, shape_of
from .base import Parameter
from .isotropic import IsotropicDistribution


class DirectionalDistribution(IsotropicDistribution):
    """An isotropic law on the sphere that holds ``loc``, with one ``concentration``."""

    manifold: Sphere
    concentration = Parameter()

    def __init__(
        self, loc: TensorLike, concentration: TensorLike, validate_args: bool | None = None
    ) -> None:
        loc, concentration = promote(loc, concentration)
        parameters = {"loc": loc, "concentration": concentration}
        super().__init__(sphere_of("loc", loc), parameters, validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"loc": self.manifold.constraint, "concentration": constraints.nonnegative}


def sphere_of(name: str, vectors: Tensor) -> Sphere:
    """The sphere that holds unit vectors of this length."""
    shape = shape_of(vectors)
    if not shape or shape[-1] < 2:
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but needs unit vectors of length 2 or more on its "
            "last axis. For an angle a, use (cos a, sin a)."
        )
    return Sphere(shape[-1] - 1)
