"""Geometry, one space a file. Knows no probability."""

from .base import CompactManifold, Manifold
from .euclidean import Euclidean
from .grassmann import Grassmann
from .hyperbolic import Hyperbolic
from .positive_definite import HPD, SPD
from .product import Product
from .special_orthogonal import SpecialOrthogonal
from .sphere import Sphere
from .stiefel import Stiefel
from .symmetric import IsotropicManifold, SymmetricSpace
from .torus import Circle, Torus

__all__ = [
    "HPD",
    "SPD",
    "Circle",
    "CompactManifold",
    "Euclidean",
    "Grassmann",
    "Hyperbolic",
    "IsotropicManifold",
    "Manifold",
    "Product",
    "SpecialOrthogonal",
    "Sphere",
    "Stiefel",
    "SymmetricSpace",
    "Torus",
]
