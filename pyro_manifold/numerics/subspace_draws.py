"""Draws from exp tr(Xᵀ diag(s) X), for descending s. ``owners`` picks a law for each draw."""

import math

import torch
from torch import Tensor

from .corner_masses import corner_masses, saddle
from .corners import subset_corners
from .fast_path import constant
from .hermitian import log_determinant
from .orthogonal import complement, orthonormalize
from .polar_angle import PolarAngle
from .random import random_direction, rejection_sample, standard_normal, uniform
from .tensors import Shape, identity

_LEAST_ACCEPTANCE = 0.02
_SWEEPS = 12


def draw_axes(s: Tensor, owners: Tensor) -> Tensor:
    """Unit vectors, by rejection from an angular Gaussian that accepts at least 0.8 / √n."""
    falls, n = s[:, :1] - s, s.size(-1)
    variances = n / 2 / (saddle(falls) + falls)

    def propose(shape: Shape, scales: Tensor) -> tuple[Tensor, Tensor]:
        noise = standard_normal((*shape, n), scales)
        lengths = torch.linalg.vector_norm(noise, dim=-1)
        stretched = torch.linalg.vector_norm(noise.mul_(scales), dim=-1, keepdim=True)
        ratio = lengths.div_(stretched[..., 0]).square_()
        log_acceptance = (ratio.log() - ratio + 1).mul_(n / 2)
        return noise.div_(stretched), uniform(shape, scales) > log_acceptance.exp_()

    # Half the rate gives enough copies for most small batches to end in one round.
    return rejection_sample(propose, variances.sqrt()[owners], 0.4 / math.sqrt(n), n)


def draw_subspaces(s: Tensor, p: int, owners: Tensor) -> Tensor:
    """Exact draws of rank or corank 1, or where rejection accepts. Otherwise a short chain's."""
    n = s.size(-1)
    if p == 1:
        return draw_axes(s, owners).unsqueeze(-1)
    if 2 * p > n:
        return complement(draw_subspaces(-s.flip(-1), n - p, owners).flip(-2))
    falls = s[:, :1] - s
    centre = saddle(falls)
    variances = n / 2 / (centre + falls)
    log_acceptance = corner_masses(subset_corners(n, p, s.device), s)[0] - falls[:, :p].sum(-1)
    log_acceptance += p * (n / 2 - centre[:, 0] - variances.log().sum(-1) / 2)
    exact = (log_acceptance > math.log(_LEAST_ACCEPTANCE))[owners]
    draws = s.new_empty(len(owners), n, p)
    if exact.any():
        least = log_acceptance[owners[exact]].min().exp().item()
        draws[exact] = _by_rejection(variances[owners[exact]].sqrt(), p, least)
    if not exact.all():
        draws[~exact] = by_chain(s[owners[~exact]], p, _SWEEPS)
    return draws


def _by_rejection(scales: Tensor, p: int, acceptance: float) -> Tensor:
    n = scales.size(-1)

    def propose(shape: Shape, scales: Tensor) -> tuple[Tensor, Tensor]:
        x = orthonormalize(standard_normal((*shape, n, p), scales) * scales.unsqueeze(-1))
        whitened = x / scales.unsqueeze(-1)
        trace = whitened.square().sum((-2, -1))
        log_acceptance = (log_determinant(whitened.mT @ whitened) - trace + p) * (n / 2)
        return x.flatten(-2), uniform(shape, scales) > log_acceptance.exp()

    return rejection_sample(propose, scales, acceptance).view(-1, n, p)


def by_chain(s: Tensor, p: int, sweeps: int) -> Tensor:
    """Gibbs sweeps from the mode. Each turns every pair of rows, by half a von Mises angle."""
    n, s = s.size(-1), s.T
    x = identity(n, s)[:, :p, None].repeat(1, 1, s.size(-1))
    rounds = _rounds(n, s.device)
    # In their own order the rounds would pass mass only between neighbouring rows.
    for k in torch.rand(sweeps, len(rounds), device="cpu").argsort().flatten().tolist():
        i, j = rounds[k]
        first, second, gap = x[i], x[j], s[i] - s[j]
        height = ((first + second) * (first - second)).sum(1) / 2
        across = (first * second).sum(1)
        angle = PolarAngle(2).sample(gap.shape, gap * torch.hypot(height, across))
        angle = angle * random_direction(gap.shape, 1, s)[..., 0]
        half = ((angle - torch.atan2(across, height)) / 2).unsqueeze(1)
        cosine, sine = half.cos(), half.sin()
        x[i], x[j] = cosine * first - sine * second, sine * first + cosine * second
    return x.permute(2, 0, 1) * random_direction((s.size(-1), n), 1, s)


@constant
def _rounds(n: int, device: torch.device) -> list[tuple[Tensor, Tensor]]:
    """Every pair i < j, in rounds of disjoint ones."""
    i, j = torch.triu_indices(n, n, 1, device=device)
    return [(i[now], j[now]) for k in range(n) if (now := (i + j) % n == k).any()]
