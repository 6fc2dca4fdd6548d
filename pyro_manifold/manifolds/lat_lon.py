"""Latitude and longitude, to and from unit vectors.

The x axis points to (0°, 0°), the y axis to (0°, 90° east) and the z axis to the north pole.
"""

import torch
from torch import Tensor

from ..numerics.tensors import TensorLike, broadcast, first_failure, promote
from .sphere import Sphere


def from_lat_lon(latitude: TensorLike, longitude: TensorLike) -> Tensor:
    """Points of ``Sphere(2)`` from degrees.

    Args:
        latitude: in [−90, 90].
        longitude: any finite number; broadcasts against ``latitude``.

    Example:
        >>> from_lat_lon(30.0, 60.0)
        tensor([0.4330, 0.7500, 0.5000])
    """
    lat, lon = promote(latitude, longitude)
    broadcast(latitude=lat.shape, longitude=lon.shape)
    for name, degrees, valid, rule in [
        ("latitude", lat, lat.abs() <= 90, "in [-90, 90]. Latitude comes first, then longitude"),
        ("longitude", lon, lon.isfinite(), "finite. Remove or repair that point"),
    ]:
        if not valid.all():
            label, index = first_failure(name, valid)
            raise ValueError(f"{label} is {degrees[index].item():g}, but must be {rule}.")
    phi, lam = torch.broadcast_tensors(lat.double().deg2rad(), lon.double().deg2rad())
    return torch.stack([phi.cos() * lam.cos(), phi.cos() * lam.sin(), phi.sin()], -1).to(lat.dtype)


def to_lat_lon(points: TensorLike) -> tuple[Tensor, Tensor]:
    """Latitude in [−90, 90] and longitude in [−180, 180], in degrees.

    Args:
        points: unit vectors, of shape ``(..., 3)``.

    Example:
        >>> to_lat_lon([0.0, 1.0, 0.0])
        (tensor(0.), tensor(90.))
    """
    (vectors,) = promote(points)
    Sphere(2).check_shape("points", vectors)
    Sphere(2).check_points("points", vectors)
    x, y, z = vectors.double().unbind(-1)
    # arcsin(z) loses half its digits near the poles.
    lat, lon = torch.atan2(z, torch.hypot(x, y)), torch.atan2(y, x)
    return lat.rad2deg().to(vectors.dtype), lon.rad2deg().to(vectors.dtype)
