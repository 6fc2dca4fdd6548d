"""Normalisers of the laws exp(s · diag X), by following the corners' masses from 0 to s.

On the ray t s they obey u′ = (diag(c · s) − L / t) u and start uniform. The equation is regular at
ties and zeros. A series serves small t, and collocation on geometric panels the stiff remainder.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .blocks import in_blocks
from .corners import Corners
from .fast_path import constant
from .hermitian import compose
from .tensors import Shape

_SERIES_REACH = 150.0
_MAX_TERMS = 400
_STAGES = 8
_MAX_ITERATIONS = 80
_TOLERANCE = 1e-12
_CONTOUR_NODES = 56
_CONTOUR_LENGTH = 5.5
_SADDLE_STEPS = 5


def corner_masses(corners: Corners, s: Tensor) -> tuple[Tensor, Tensor]:
    """log E exp(s · diag X) under the uniform law, less the mode's c · s, and each corner's share.

    ``s`` is float64 and in order. Rows that are not finite give NaN.
    """

    def solve(shape: Shape, s: Tensor) -> Tensor:
        poison = 0 * s.reshape(-1, s.size(-1)).sum(-1, keepdim=True)
        rows = torch.where(poison == 0, s.reshape(-1, s.size(-1)), 0.0)
        falls = corners.gaps(rows) @ corners.drops.T
        log_total, shares = _on_ray(corners, rows, falls) if corners.modes else sphere_masses(falls)
        return (torch.cat([log_total, shares], -1) + poison).view(*shape, 1 + len(corners.points))

    width = len(corners.points) * (_STAGES if corners.modes else _CONTOUR_NODES)
    both = in_blocks(solve, s.shape[:-1], [s], [1], width)
    return both[..., 0], both[..., 1:]


def saddle(falls: Tensor) -> Tensor:
    """The z ≥ ½ at which Σ 1 / (z + fall) = 2, for falls ≥ 0 that include a zero."""
    z = torch.full_like(falls[..., :1], 0.5)
    for _ in range(_SADDLE_STEPS):  # Newton's method on the sum's nearly linear reciprocal
        inverse = (z + falls).reciprocal()
        total = inverse.sum(-1, keepdim=True)
        z = z + total * (total * 0.5 - 1) / inverse.square().sum(-1, keepdim=True)
    return z


def sphere_masses(falls: Tensor) -> tuple[Tensor, Tensor]:
    """A complete graph is a sphere's, where Z = Γ(n/2) / 2πi ∫ eᶻ ∏ (z + fall)^(−½) dz."""
    centre = saddle(falls)
    offsets = centre + falls
    scale = (offsets.pow(-2).sum(-1, keepdim=True) / 8).rsqrt().minimum(centre)
    path, step = (scale * each for each in _contour(falls.device))
    # Real arithmetic with the nodes last is several times faster than complex logarithms.
    across, up = offsets.unsqueeze(-1) + path.real.unsqueeze(-2), path.imag.unsqueeze(-2)
    square = across * across + up * up
    log_size = (square / offsets.square().unsqueeze(-1)).log_().sum(-2)
    phase = torch.atan2(up, across).sum(-2)
    terms = torch.polar((path.real - log_size / 4).exp(), path.imag - phase / 2) * step
    total = terms.imag.sum(-1, keepdim=True)
    flux = across * terms.imag.unsqueeze(-2) - up * terms.real.unsqueeze(-2)
    shares = flux.div_(square).sum(-1)
    peak = centre - offsets.log().sum(-1, keepdim=True) / 2 + math.lgamma(falls.size(-1) / 2)
    return peak + (total / math.pi).log(), shares / shares.sum(-1, keepdim=True)


@constant
def _contour(device: torch.device) -> tuple[Tensor, Tensor]:
    """Midpoints of the upper half of a hyperbola, and the steps between them."""
    step = _CONTOUR_LENGTH / _CONTOUR_NODES
    u = (torch.arange(_CONTOUR_NODES, dtype=torch.float64, device=device) + 0.5) * step
    path = torch.complex(0.6 * (1 - u.cosh()), u.sinh())
    return path, torch.complex(-0.6 * u.sinh(), u.cosh()) * step


def _times(u: Tensor, factors: Sequence[Tensor]) -> Tensor:
    """(rows, stages, corners) times a Kronecker product of up to two matrices, or of batches."""
    if not factors:
        return u
    last = factors[-1]
    result = u.reshape(len(u), u.size(1) * u.size(2) // last.size(-1), last.size(-1)) @ last
    if len(factors) == 2:
        result = factors[0].mT.unsqueeze(-3) @ result.unflatten(1, (u.size(1), -1))
    return result.view(u.shape)


def _transposed(factors: Sequence[Tensor]) -> list[Tensor]:
    return [factor.mT for factor in factors]


def _on_ray(corners: Corners, s: Tensor, falls: Tensor) -> tuple[Tensor, Tensor]:
    # The series' terms are positive if c · s is raised to be ≥ 0. For frames they are anyway.
    rise = falls.amax(-1, keepdim=True) * (0.5 if corners.field else 1.0)
    t = _SERIES_REACH / rise.clamp(min=_SERIES_REACH)
    u = _series(corners, (rise - falls) * t)
    total = u.sum(-1, keepdim=True)
    log_total, shares = total.log() - rise * t, u / total
    ratio = _panel_ratio(corners)
    while len(rows := (t[:, 0] < 1).nonzero()[:, 0]):  # t grows geometrically, so this ends
        start = t[rows]
        t[rows] = end = (start * ratio).clamp(max=1.0)
        gain, shares[rows] = _panel(corners, s[rows], falls[rows], shares[rows], start, end)
        log_total[rows] += gain
    return log_total, shares


def _series(corners: Corners, heights: Tensor) -> Tensor:
    """The sum of the terms uₘ = (m + L)⁻¹ diag(heights) uₘ₋₁."""
    heights, back = heights.unsqueeze(1), _transposed(corners.modes)
    term = torch.full_like(heights, 1 / heights.size(-1))
    total = term.clone()
    resolvents = _resolvents(corners)
    for order in range(1, _MAX_TERMS + 1):
        if resolvents.dim() == 3:
            term = (term * heights) @ resolvents[order - 1]
        else:
            term = _times(_times(term * heights, corners.modes).mul_(resolvents[order - 1]), back)
        total += term
        if order % 8 == 0 and (term.abs().sum(-1) <= 1e-16 * total.sum(-1)).all():
            return total.squeeze(1)
    raise RuntimeError(f"A normaliser's series did not converge in {_MAX_TERMS} terms.")


@constant
def _resolvents(corners: Corners) -> Tensor:
    """Each (m + L)⁻¹: as a matrix, if that is small, and otherwise by its eigenvalues."""
    orders = torch.arange(1, _MAX_TERMS + 1, device=corners.decays.device)
    values = (corners.decays + orders.unsqueeze(-1)).reciprocal()
    return compose(corners.modes[0], values) if len(corners.decays) <= 32 else values


def _flips(corners: Corners) -> Tensor:
    """The part of each decay that comes from signs flipping one at a time."""
    return (corners.points < 0).sum(-1) * float(corners.field)


def _panel_ratio(corners: Corners) -> float:
    """Panels are short enough for the terms that ``_panel`` leaves to iteration."""
    coupling = (corners.decays - _flips(corners)).max().item()
    stiffness = corners.field * corners.points.size(-1)
    return 1 + min(0.55, 6 / max(coupling, 1), (80 / max(stiffness, 1)) ** (1 / 3))


def _free_growth(corners: Corners, s: Tensor, t: Tensor) -> Tensor:
    """The top eigenvalue with only single flips, less the mode's c · s, at times (rows, count)."""
    if not corners.field:
        return torch.zeros_like(t)
    rate, s = (corners.field / 2 / t).unsqueeze(-1), s.unsqueeze(-2)
    return (-2 * rate * s / (torch.hypot(s, rate) + s + rate)).sum(-1)


def _free_system(
    corners: Corners, s: Tensor, falls: Tensor, t: Tensor
) -> tuple[list[Tensor], Tensor]:
    """Eigenvectors, and levels below the top, with only single flips: p problems of size 2."""
    if not corners.field:
        return [], falls
    rate = corners.field / 2 / t
    half = torch.atan2(rate, s) / 2
    turns = torch.stack([half.cos(), -half.sin(), half.sin(), half.cos()], -1).unflatten(-1, (2, 2))
    factors, remaining = [], iter(turns.unbind(1))
    for mode in corners.modes:
        factor = next(remaining)
        while factor.size(-1) < len(mode):
            product = factor[:, :, None, :, None] * next(remaining)[:, None, :, None, :]
            factor = product.flatten(3).flatten(1, 2)
        factors.append(factor)
    return factors, torch.hypot(s, rate) @ (1 - corners.points).T


def _panel(
    corners: Corners, s: Tensor, falls: Tensor, shares: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    """One step of Radau collocation: the rise in the log of the total, and the new shares.

    The stiff part, frozen at the panel's middle, is diagonal in the basis used here and is solved
    for. The rest is diagonal in the Laplacian's modes, and is iterated.
    """
    nodes, weights, slope, poles, forth, back = _radau(s.device)
    length, middle = end - start, (start + end) / 2
    t = start + length * nodes
    # Dividing by a guess at the growth leaves a solution that a polynomial can follow.
    first, free, frozen = _free_growth(corners, s, torch.cat([start, t, middle], -1)).split(
        [1, _STAGES, 1], -1
    )
    growth = free - ((falls * shares).sum(-1, keepdim=True) + first) * start / t
    rest = (_flips(corners) / middle + frozen).unsqueeze(1) - corners.decays / t.unsqueeze(-1)
    rest = (rest - growth.unsqueeze(-1)) * length.unsqueeze(-1)
    basis, levels = _free_system(corners, s, falls, middle)
    levels = (levels * length).unsqueeze(1)
    to_modes = corners.modes
    if basis:
        to_modes = tuple(turn.mT @ mode for turn, mode in zip(basis, to_modes, strict=True))
    from_modes = _transposed(to_modes)
    real = poles.real + levels
    gains = torch.cat([real, poles.imag.expand_as(real)], 1)
    gains = gains / (real * real + poles.imag.square()).repeat(1, 2, 1)
    initial = _times(shares.unsqueeze(1), basis)
    change = torch.zeros_like(rest)
    enough = _TOLERANCE * (1 + rest.abs().max() / 30)
    for _ in range(_MAX_ITERATIONS):
        u = initial + change
        miss = _times(_times(u, to_modes).mul_(rest), from_modes).addcmul_(levels, u, value=-1)
        miss -= slope @ change
        change += back @ (forth @ miss).mul_(gains)
        if miss.abs_().max() <= enough:
            u = _times(initial + change[:, -1:], _transposed(basis)).squeeze(1)
            total = u.sum(-1, keepdim=True)
            return total.log() + length * (growth @ weights).unsqueeze(-1), u / total
    raise RuntimeError(f"A normaliser's collocation did not converge in {_MAX_ITERATIONS} steps.")


@constant
def _radau(device: torch.device) -> tuple[Tensor, ...]:
    """Nodes in (0, 1], weights, the matrix D that differentiates, and a real form of its poles.

    (D + x)⁻¹ is ``back`` diag(Re (pole + x), Im pole) ``forth``, each over |pole + x|².
    """
    legendre = np.polynomial.legendre
    roots = np.real(legendre.legroots([0] * (_STAGES - 1) + [-1, 1]))
    primitives = legendre.legint(np.linalg.inv(legendre.legvander(roots, _STAGES - 1)), lbnd=-1)
    integral = legendre.legval(roots, primitives).T / 2
    slope = np.linalg.inv(integral)
    poles, vectors = np.linalg.eig(slope)
    upper = poles.imag > 0
    left, right = np.linalg.inv(vectors)[upper], 2 * vectors[:, upper]
    forth = np.concatenate([left.real, left.imag, left.imag, -left.real])
    back = np.tile(np.concatenate([right.real, -right.imag], 1), 2)
    parts = (roots + 1) / 2, integral[-1], slope, np.tile(poles[upper], 2)[:, None], forth, back
    return tuple(torch.tensor(part, device=device) for part in parts)
