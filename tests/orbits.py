"""Orbits on hyperbolic surfaces, and smooth functions on quotients, made without the package."""

import math
from functools import cache

import numpy as np
import torch
from scipy.spatial import KDTree

from pyro_manifold import HyperbolicCylinder, HyperbolicSurface


@cache
def orbit(genus, point, radius):
    """The images within ``radius`` of the origin of a point of the Poincaré disk, as vectors."""
    a = 1 / math.tan(math.pi / (4 * genus))
    b = math.sqrt(a * a - 1) * np.exp(2j * np.pi * np.arange(4 * genus) / (4 * genus))[:, None]

    def spatial(z):
        w = 2 * z / (1 - abs(z) ** 2)
        return np.stack([w.real, w.imag], -1)

    layers = [np.array([], dtype=complex), np.array([point], dtype=complex)]
    while len(layers[-1]):
        z = ((a * layers[-1] + b) / (b.conj() * layers[-1] + a)).ravel()
        z = np.concatenate([*layers[-2:], z[abs(z) < math.tanh(radius / 2)]])
        new = np.ones(len(z), dtype=bool)
        new[KDTree(spatial(z)).query_pairs(0.5, output_type="ndarray")[:, 1]] = False
        new[: len(layers[-1]) + len(layers[-2])] = False
        layers.append(z[new])
    space = torch.tensor(spatial(np.concatenate(layers)))
    return torch.cat([(1 + space.square().sum(-1, keepdim=True)).sqrt(), space], -1)


def cosh_distances(points, images):
    return points @ (images * images.new_tensor([1, -1, -1])).T


def invariants(manifold, points):
    """Two smooth functions on a quotient, where coordinates would jump at the domain's sides."""
    if isinstance(manifold, HyperbolicSurface):
        orbits = (orbit(manifold.genus, z, 5.5) for z in (0.5, 0.3 - 0.6j))
        sums = [(2.5 - 2 * cosh_distances(points, each)).clamp(min=-50).exp() for each in orbits]
        return torch.stack([each.sum(-1) for each in sums], -1)
    if isinstance(manifold, HyperbolicCylinder):
        phase = (points[..., 1] / points[..., 0]).atanh() * (2 * math.pi / manifold.length)
        return torch.stack([phase.cos(), points[..., 2].asinh()], -1)
    x, y = points.unbind(-1)  # on the Klein bottle of the grids
    twisted = (math.pi / 2 * x).sin() * (2 * math.pi / 3 * y).sin()
    return torch.stack([(math.pi * x).cos(), twisted + (2 * math.pi / 3 * y).cos()], -1)
