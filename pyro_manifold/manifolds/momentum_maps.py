"""Momentum maps of group actions on surfaces, whose symplectic form is the area."""

import torch
from torch import Tensor

from .hyperbolic import Hyperbolic
from .sphere import Sphere


def rotation_momentum(x: Tensor) -> Tensor:
    """Of the rotations of ``Sphere(2)``: the unit vector x itself.

    Its ``Gibbs`` law at ξ = −κμ is ``VonMisesFisher(μ, κ)``.
    """
    return Sphere(2).project(x)


def su11_momentum(x: Tensor) -> Tensor:
    """Of SU(1, 1) on ``Hyperbolic(2)``: (x₀, −x₁, −x₂).

    Its ``Gibbs`` law at ξ = κμ is ``HyperbolicVonMisesFisher(μ, κ)``. It exists for ξ₀ > ‖ξ₁, ξ₂‖.
    """
    x = Hyperbolic(2).project(x)
    return torch.cat([x[..., :1], -x[..., 1:]], -1)
