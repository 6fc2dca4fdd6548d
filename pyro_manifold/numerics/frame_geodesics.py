"""Geodesics between orthonormal frames under the canonical metric, in float64.

The velocity at X is X A + N, with A skew and XᵀN = 0. The geodesic stays in the span of X and N,
where it is [X, N] exp(t [[A, −NᵀN], [I, 0]]) [I, 0]ᵀ. That needs no basis of N's columns, and so is
smooth where they are dependent.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from .fast_path import needs_graph
from .hermitian import eigensystem, general_exp
from .orthogonal import complement, nearest_orthogonal, rotation_log, skew_part
from .quadrature import gauss_legendre
from .tensors import first_failure, identity, shape_of

_MAX_STEPS = 500
_TOLERANCE = 1e-14
_TAYLOR_TERMS = 24
_NODES = 20


def _blocks(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """[[a, b], [c, 0]]."""
    a, b, c = torch.broadcast_tensors(a, b, c)
    return torch.cat([torch.cat([a, b], -1), pad(c, (0, shape_of(c)[-1]))], -2)


def _generator(spin: Tensor, square: Tensor) -> Tensor:
    return _blocks(spin, -square, identity(shape_of(spin)[-1], spin))


def _coefficients(spin: Tensor, square: Tensor) -> tuple[Tensor, ...]:
    """Those of X and of N in the end point, from A and NᵀN."""
    p = shape_of(spin)[-1]
    return general_exp(_generator(spin, square))[..., :p].split(p, -2)


def split_velocity(x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """A and N."""
    within = x.mT @ v
    return skew_part(within), v - x @ within


def frame_exp(x: Tensor, v: Tensor) -> Tensor:
    spin, normal = split_velocity(x, v)
    of_x, of_normal = _coefficients(spin, normal.mT @ normal)
    return x @ of_x + normal @ of_normal


def frame_log(x: Tensor, y: Tensor) -> Tensor:
    """The velocity of a locally shortest geodesic. Its first and second derivatives are right."""
    x, y = torch.broadcast_tensors(x, y)
    v = _search(x.detach(), y.detach())
    if not needs_graph(x, y):
        return v
    # With M = XᵀY, N is (Y − X M) C, and A and C solve p × p equations in M alone. Each
    # Gauss-Newton step on those, of length zero, makes one more derivative right.
    spin, normal = split_velocity(x.detach(), v)
    gain = torch.linalg.pinv(_coefficients(spin, normal.mT @ normal)[1].nan_to_num(), atol=1e-7)
    overlap, p = x.mT @ y, shape_of(x)[-1]
    unknowns = torch.cat([spin, gain], -1).flatten(-2)
    inverse = torch.linalg.pinv(_slopes(unknowns, overlap.detach()).nan_to_num(), rtol=1e-9)
    for _ in range(2):
        miss = _miss(unknowns, overlap)
        unknowns = unknowns - (inverse * (miss - miss.detach()).unsqueeze(-2)).sum(-1)
    spin, gain = unknowns.unflatten(-1, (p, -1)).split(p, -1)
    moving = x @ skew_part(spin) + (y - x @ overlap) @ gain
    return v + (moving - moving.detach())


def _miss(unknowns: Tensor, overlap: Tensor) -> Tensor:
    p = shape_of(overlap)[-1]
    eye, (spin, gain) = identity(p, overlap), unknowns.unflatten(-1, (p, -1)).split(p, -1)
    of_x, of_normal = _coefficients(skew_part(spin), gain.mT @ (eye - overlap.mT @ overlap) @ gain)
    return torch.cat([of_x - overlap, gain @ of_normal - eye], -1).flatten(-2)


def _slopes(unknowns: Tensor, overlap: Tensor) -> Tensor:
    """The Jacobian of ``_miss``, each row from a copy of its own."""
    size = shape_of(unknowns)[-1]
    copies = unknowns.unsqueeze(-2).expand(*unknowns.shape[:-1], size, size)
    diagonal = torch.func.grad(lambda z: _miss(z, overlap.unsqueeze(-3)).diagonal(0, -2, -1).sum())
    return diagonal(copies).detach()


def _search(x: Tensor, y: Tensor) -> Tensor:
    """Complete Y to the rotation nearest to the identity, by descent on the columns added."""
    shape, (n, p) = x.shape, shape_of(x)[-2:]
    poison = 0 * (x + y).sum((-2, -1), keepdim=True)  # NaN where a point is not finite
    x, y = (
        torch.where(poison == 0, each, identity(n, x)[:, :p]).reshape(-1, n, p) for each in (x, y)
    )
    basis = torch.cat([x, torch.linalg.qr(torch.cat([x, y], -1))[0][..., p:]], -1)
    rotation = _completed(basis.mT @ y)
    logs = torch.empty_like(rotation)
    pending = torch.arange(len(x), device=x.device)
    for _ in range(_MAX_STEPS):
        logs[pending] = log = rotation_log(rotation)
        again = (log[:, p:, p:].abs() > _TOLERANCE * p).flatten(1).any(1)
        if not again.any():
            return (basis @ logs[..., :p]).view(shape) + poison
        log, rotation, pending = log[again], rotation[again], pending[again]
        # The step is Newton's to second order in the distance, and short enough to descend.
        squares, axes = eigensystem(log[:, p:, :p] @ log[:, p:, :p].mT)
        curvature = (1 - (squares.unsqueeze(-1) + squares.unsqueeze(-2)) / 12).clamp(min=0.55)
        step = axes @ (axes.mT @ log[:, p:, p:] @ axes / curvature) @ axes.mT
        rotation[..., p:] = rotation[..., p:] @ general_exp(-skew_part(step))
    converged = torch.ones(len(x), dtype=torch.bool, device=x.device).index_fill_(0, pending, False)
    label, _ = first_failure("y", converged.view(shape[:-2]))
    raise RuntimeError(
        f"The geodesic from x to {label} was not found in {_MAX_STEPS} steps. The frames are near "
        "each other's cut locus; compare them by the norm of their difference instead."
    )


def _completed(frames: Tensor) -> Tensor:
    """Rotations with these first columns, and the others as near to their axes as possible."""
    size, p = frames.shape[-2:]
    if size == p:
        return frames
    rest = complement(frames)
    rest[..., -1] *= torch.linalg.det(torch.cat([frames, rest], -1)).sign().unsqueeze(-1)
    return torch.cat([frames, rest @ nearest_orthogonal(rest[..., p:, :].mT, proper=True)], -1)


def frame_transport(x: Tensor, way: Tensor, v: Tensor) -> Tensor:
    """Carry ``v`` in parallel along the geodesic with the velocity ``way``."""
    spin, normal = split_velocity(x, way)

    def twist(v: Tensor) -> Tensor:  # minus half the bracket with the geodesic's generator
        a, b = split_velocity(x, v)
        return x @ skew_part(normal.mT @ b - spin @ a) + (b @ spin - normal @ a) / 2

    def turn(v: Tensor) -> Tensor:
        return way @ (x.mT @ v) - x @ (normal.mT @ v)

    return _flow(turn, _flow(twist, v))


def _flow(operator: Callable[[Tensor], Tensor], v: Tensor) -> Tensor:
    """exp(operator) v, for a linear operator of norm up to 2π."""
    for _ in range(2):
        term = v
        for order in range(1, _TAYLOR_TERMS):
            term = operator(term) / (2 * order)
            v = v + term
    return v


def frame_log_jacobian(x: Tensor, v: Tensor) -> Tensor:
    """The log determinant of the derivative of ``frame_exp`` at ``v``.

    A change X a + N c arrives as the mean of its conjugates along the way. Each of the n − 2p
    directions outside the span adds one equal factor, and the formula continues to n < 2p.
    """
    (n, p), (spin, normal) = shape_of(x)[-2:], split_velocity(x, v)
    square = normal.mT @ normal
    times, weights = gauss_legendre(x.new_zeros(()), x.new_ones(()), _NODES)
    paths = general_exp(_generator(spin, square).unsqueeze(-3) * times.view(-1, 1, 1))
    # Entry (i, l, j, k) maps entry (j, k) of a generator to entry (i, l) of its first columns.
    mean = torch.einsum(
        "t,...tij,...tkl->...iljk", weights, torch.linalg.inv(paths), paths[..., :p]
    )
    kept = torch.ones(2 * p, p, dtype=torch.bool, device=x.device).tril(-1).flatten()
    a, c = identity(2 * p * p, x)[kept].view(-1, 2 * p, p).split(p, -2)
    changes = _blocks(a - a.mT, -c.mT @ square.unsqueeze(-3), c)
    images = torch.einsum("...iljk,...bjk->...bil", mean, changes).flatten(-2)[..., kept]
    outside = (paths[..., :p, :p] * weights.view(-1, 1, 1)).sum(-3)
    return torch.linalg.slogdet(images)[1] + (n - 2 * p) * torch.linalg.slogdet(outside)[1]
