"""Geometry, one space a file. Knows no probability."""

from .base import CompactManifold, IsotropicManifold, Manifold
from .euclidean import Euclidean
from .lat_lon import from_lat_lon, to_lat_lon
from .sphere import Sphere
from .torus import Circle, Torus

__all__ = [
    "Circle",
    "CompactManifold",
    "Euclidean",
    "IsotropicManifold",
    "Manifold",
    "Sphere",
    "Torus",
    "from_lat_lon",
    "to_lat_lon",
]
