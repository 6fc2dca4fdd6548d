"""Probability distributions on manifolds, one family a file."""

from . import kl as kl  # registers the divergences
from .angular_central_gaussian import AngularCentralGaussian, MatrixAngularCentralGaussian
from .base import ManifoldDistribution
from .bingham import Bingham, MatrixBingham
from .heat_kernel import HeatKernel
from .hyperbolic_von_mises import HyperbolicVonMises
from .hyperbolic_von_mises_fisher import HyperbolicVonMisesFisher
from .isotropic import IsotropicDistribution
from .kent import Kent
from .matrix_fisher import MatrixFisher
from .mixture import Mixture
from .power_spherical import PowerSpherical
from .riemannian_gaussian import RiemannianGaussian
from .uniform import Uniform
from .von_mises_fisher import VonMisesFisher
from .watson import Watson
from .wrapped_normal import WrappedNormal

__all__ = [
    "AngularCentralGaussian",
    "Bingham",
    "HeatKernel",
    "HyperbolicVonMises",
    "HyperbolicVonMisesFisher",
    "IsotropicDistribution",
    "Kent",
    "ManifoldDistribution",
    "MatrixAngularCentralGaussian",
    "MatrixBingham",
    "MatrixFisher",
    "Mixture",
    "PowerSpherical",
    "RiemannianGaussian",
    "Uniform",
    "VonMisesFisher",
    "Watson",
    "WrappedNormal",
]
