"""Kullback-Leibler divergences, registered with torch."""

import torch
from pyro.distributions import Delta, Independent, MaskedDistribution
from torch import Tensor
from torch.distributions import Distribution, register_kl

from .base import ManifoldDistribution
from .hyperbolic_von_mises_fisher import HyperbolicVonMisesFisher, cosh_minus_one
from .linear import LinearDistribution
from .uniform import Uniform
from .von_mises_fisher import VonMisesFisher


def _result(divergence: Tensor, p: ManifoldDistribution, q: ManifoldDistribution) -> Tensor:
    dtype = torch.promote_types(p._dtype, q._dtype)
    return divergence.to(dtype).expand(p._joint_shape(q))


@register_kl(ManifoldDistribution, Uniform)
def _any_uniform(p: ManifoldDistribution, q: Uniform) -> Tensor:
    return _result(q._entropy() - p._entropy(), p, q)


@register_kl(Uniform, VonMisesFisher)
def _uniform_vmf(p: Uniform, q: VonMisesFisher) -> Tensor:
    (kappa,) = q._radial_parameters()
    return _result(q._distance_law.log_normalizer(kappa) - p._entropy() + kappa, p, q)


@register_kl(VonMisesFisher, VonMisesFisher)
def _vmf_vmf(p: VonMisesFisher, q: VonMisesFisher) -> Tensor:
    p._joint_shape(q)
    law, (p_kappa,), (q_kappa,) = p._distance_law, p._radial_parameters(), q._radial_parameters()
    p_log_normalizer, spread = law.log_normalizer_and_mean_versine(p_kappa)
    apart = p.manifold.versine(p._parameters["loc"].double(), q._parameters["loc"].double())
    # A (κp − κq μp·μq) cancels at large κ; in terms of 1 − A and 1 − μp·μq nothing does.
    energy = (q_kappa - p_kappa) * spread + q_kappa * (1 - spread) * apart
    return _result(energy + (law.log_normalizer(q_kappa) - p_log_normalizer), p, q)


@register_kl(HyperbolicVonMisesFisher, HyperbolicVonMisesFisher)
def _hyperboloid_hyperboloid(p: HyperbolicVonMisesFisher, q: HyperbolicVonMisesFisher) -> Tensor:
    p._joint_shape(q)
    (p_loc, p_kappa), (q_loc, q_kappa) = p._precise_parameters(), q._precise_parameters()
    log_z, excess = p._distance_law.log_normalizer, p._mean_excess()
    apart = cosh_minus_one(p.manifold.squared_distance(p_loc, q_loc))
    energy = (q_kappa - p_kappa) * excess + q_kappa * (1 + excess) * apart
    return _result(energy + (log_z(q_kappa) - log_z(p_kappa)), p, q)


@register_kl(LinearDistribution, LinearDistribution)
def _linear_linear(p: LinearDistribution, q: LinearDistribution) -> Tensor:
    p._joint_shape(q)
    law, first, second = p._law, p._precise_parameter(), q._precise_parameter()
    log_z, moment = law.log_normalizer_and_moment(first)
    energy = ((first - second) * moment).sum((-2, -1))
    return _result(energy + (law.log_normalizer(second) - log_z), p, q)


@register_kl(Uniform, LinearDistribution)
def _uniform_linear(p: Uniform, q: LinearDistribution) -> Tensor:
    p._joint_shape(q)
    flat = q._with(q._prototype.new_zeros(q._prototype.shape[-2:], dtype=p._dtype))
    return _linear_linear(flat, q).expand(p._joint_shape(q))


@register_kl(Delta, ManifoldDistribution)
@register_kl(Delta, Independent)
@register_kl(Delta, MaskedDistribution)
def _delta_any(p: Delta, q: Distribution) -> Tensor:
    """Keep ``log_density``, where an autoguide puts its Jacobian and which Pyro's rule drops.

    Wrappers around other packages' distributions get what Pyro's rule gives.
    """
    base = q
    while isinstance(base, Independent | MaskedDistribution):
        base = base.base_dist
    cross_entropy = -q.log_prob(p.v)
    return (
        cross_entropy + p.log_density.real
        if isinstance(base, ManifoldDistribution)
        else cross_entropy
    )
