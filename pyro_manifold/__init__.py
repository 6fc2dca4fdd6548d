"""Probability distributions on Riemannian manifolds, as torch Distributions for Pyro."""

from . import estimators as estimators  # gives the families their fit
from . import transforms as transforms  # registers with biject_to and transform_to
from .distributions import (
    IsotropicDistribution,
    ManifoldDistribution,
    Mixture,
    Uniform,
    VonMisesFisher,
)
from .manifolds import (
    Circle,
    CompactManifold,
    Euclidean,
    IsotropicManifold,
    Manifold,
    Sphere,
    Torus,
    from_lat_lon,
    to_lat_lon,
)

__all__ = [
    "Circle",
    "CompactManifold",
    "Euclidean",
    "IsotropicDistribution",
    "IsotropicManifold",
    "Manifold",
    "ManifoldDistribution",
    "Mixture",
    "Sphere",
    "Torus",
    "Uniform",
    "VonMisesFisher",
    "from_lat_lon",
    "to_lat_lon",
]
