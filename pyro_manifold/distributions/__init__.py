"""Probability distributions on manifolds, one family a file."""

from . import kl as kl  # registers the divergences
from .base import ManifoldDistribution
from .hyperbolic_von_mises import HyperbolicVonMises
from .hyperbolic_von_mises_fisher import HyperbolicVonMisesFisher
from .isotropic import IsotropicDistribution
from .mixture import Mixture
from .riemannian_gaussian import RiemannianGaussian
from .uniform import Uniform
from .von_mises_fisher import VonMisesFisher
from .wrapped_normal import WrappedNormal

__all__ = [
    "HyperbolicVonMises",
    "HyperbolicVonMisesFisher",
    "IsotropicDistribution",
    "ManifoldDistribution",
    "Mixture",
    "RiemannianGaussian",
    "Uniform",
    "VonMisesFisher",
    "WrappedNormal",
]
