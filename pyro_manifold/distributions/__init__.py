"""Probability distributions on manifolds, one family a file."""

from . import kl as kl  # registers the divergences
from .base import ManifoldDistribution
from .isotropic import IsotropicDistribution
from .mixture import Mixture
from .uniform import Uniform
from .von_mises_fisher import VonMisesFisher

__all__ = ["IsotropicDistribution", "ManifoldDistribution", "Mixture", "Uniform", "VonMisesFisher"]
