"""Maps from unconstrained tensors onto manifolds, registered for Pyro's inference.

``biject_to`` serves NUTS and the Gaussian autoguides, which need a Jacobian. ``transform_to``
serves ``pyro.param`` and ``AutoDelta``, which do not.
"""

from functools import singledispatch

from torch.distributions import Transform, biject_to, transform_to
from torch.distributions.transforms import IndependentTransform, identity_transform

from ..constraints import OnManifold
from ..manifolds import CompactManifold, Euclidean, Manifold, Sphere
from ..manifolds.torus import Angles
from .angle_cover import AngleCover
from .projection import Projection
from .sphere_chart import SphereChart


@singledispatch
def density_transform(manifold: Manifold) -> Transform:
    """What ``biject_to`` returns. A manifold registers its own, and its subclasses inherit it."""
    raise NotImplementedError(f"No transform is registered for {manifold}.")


@singledispatch
def parameter_transform(manifold: Manifold) -> Transform:
    """What ``transform_to`` returns."""
    return density_transform(manifold)


density_transform.register(Sphere, SphereChart)
density_transform.register(Angles, AngleCover)
density_transform.register(Euclidean, lambda _: IndependentTransform(identity_transform, 1))
parameter_transform.register(CompactManifold, Projection)

# torch's registries match a constraint's exact type, so all manifolds share one.
biject_to.register(OnManifold, lambda constraint: density_transform(constraint.manifold))
transform_to.register(OnManifold, lambda constraint: parameter_transform(constraint.manifold))
