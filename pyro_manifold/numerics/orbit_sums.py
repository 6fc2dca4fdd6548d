"""Sums of a kernel of the distance over the orbit of a point under a ``DeckGroup``."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .blocks import in_blocks
from .deck_group import DeckGroup
from .entrywise import entrywise, largest
from .heat_profile import HeatProfile
from .surface_modes import modes_from, surface_modes
from .tensors import Shape, broadcast, dot
from .wrapping import log_wrapped, reach

Pairing = Callable[[Tensor, Tensor], Tensor]
_MIXED = 27.0  # nats by which the first mode has decayed


def log_orbit_sum(
    group: DeckGroup,
    separation: Pairing,
    log_kernel: Pairing,
    reach: Callable[[Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    parameter: Tensor,
) -> Tensor:
    """The log sum of a kernel of ``separation`` and ``parameter``, for reduced points.

    ``reach`` maps the nearest images' distances to those of the last that matter.
    """

    def search(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return group.within(x, y, reach(group.closest(x, y)[0]))

    def block(shape: Shape, x: Tensor, y: Tensor, parameter: Tensor) -> Tensor:
        elements, log_mask = entrywise(search, [x.expand(*shape, -1), y], [1, 1])
        images = group.space.move(elements.movedim(-3, 0), y)
        return log_wrapped(log_kernel, separation(x, images), parameter, log_mask.movedim(-1, 0))

    shape = broadcast(x=x.shape[:-1], y=y.shape[:-1], parameter=parameter.shape)

    def count(nearest: Tensor) -> tuple[Tensor]:
        return (group.elements(reach(nearest).item())[1][None],)

    (typical,) = entrywise(count, [group.faces.new_full((), group.growth.spacing / 2)], [0])
    return in_blocks(block, shape, [x, y, parameter], [1, 1, 0], 2 * len(typical))


def mixing_time(group: DeckGroup) -> float:
    """In flat space, when the law is uniform, by Zhong and Yang's bound on the first eigenvalue."""
    return math.inf if group.space.sign else _MIXED * (2 * group.radius / math.pi) ** 2


def heat_coefficients(group: DeckGroup, x: Tensor, time: Tensor) -> Tensor:
    """Those of the heat kernel about a reduced point, in the surface's modes."""
    modes = surface_modes(group, x.device)
    return modes(x) * (modes.eigenvalues * -time.clamp(max=1e300).unsqueeze(-1)).exp()


def log_quotient_heat(
    group: DeckGroup, squared_distance: Pairing, x: Tensor, y: Tensor, time: Tensor
) -> Tensor:
    """The log heat kernel between reduced points."""
    if not group.is_compact_surface:
        return _by_images(group, squared_distance, x, y, time.clamp(max=mixing_time(group)))
    switch = modes_from(group)
    late = time >= switch
    if not largest(late.double()):
        return _by_images(group, squared_distance, x, y, time)
    modes = surface_modes(group, x.device)
    coefficients = heat_coefficients(group, x, torch.where(late, time, switch))

    def block(_: Shape, coefficients: Tensor, y: Tensor) -> Tensor:
        return dot(coefficients, modes(y)).squeeze(-1).log()

    shape = broadcast(x=coefficients.shape[:-1], y=y.shape[:-1])
    by_modes = in_blocks(block, shape, [coefficients, y], [1, 1], len(modes.eigenvalues))
    if not largest((~late).double()):
        return by_modes
    # The entries that go unused get a short time, which takes few images.
    early = _by_images(group, squared_distance, x, y, torch.where(late, switch / 16, time))
    return torch.where(late, by_modes, early)


def _by_images(
    group: DeckGroup, squared_distance: Pairing, x: Tensor, y: Tensor, time: Tensor
) -> Tensor:
    profile, longest = HeatProfile(group.space.dim, group.space.sign), largest(time)

    def heat_reach(nearest: Tensor) -> Tensor:
        farthest = largest(nearest)
        last = reach(profile, group.growth, farthest, longest)
        # A nearer pair has fewer images within this distance, and they fall off faster.
        return (nearest.square() + (last**2 - farthest**2 * (profile.sign <= 0))).sqrt()

    return log_orbit_sum(group, squared_distance, profile.of_square, heat_reach, x, y, time)
