"""Calls that none of the peers has, so that a slowdown in them shows."""

import torch
from timing import heading, race, row
from torch.distributions import kl_divergence

from pyro_manifold import Sphere, Torus, Uniform, VonMisesFisher, from_lat_lon, to_lat_lon

COUNTS = (100, 200_000)


def calls(count):
    sphere, torus = Sphere(2), Torus(3)
    x, y = Uniform(sphere, torch.float64).sample((2, count))
    v, degrees = sphere.log(x, y), to_lat_lon(x)
    kappa = torch.logspace(0, 3, count, dtype=torch.float64)
    p, q = VonMisesFisher(x, kappa), VonMisesFisher(y, kappa)
    return {
        "`kl_divergence`": lambda: kl_divergence(p, q),
        "`conjugate_update`": lambda: p.conjugate_update(q),
        "`Sphere.distance`": lambda: sphere.distance(x, y),
        "`Sphere.exp`": lambda: sphere.exp(x, v),
        "`Sphere.log`": lambda: sphere.log(x, y),
        "`Sphere.transport`": lambda: sphere.transport(x, y, v),
        "`Torus.distance`": lambda: torus.distance(x, y),
        "`from_lat_lon`": lambda: from_lat_lon(*degrees),
        "`to_lat_lon`": lambda: to_lat_lon(x),
    }


def alone():
    heading("Calls with no peer, d = 3, float64", "Work", *(f"{n:,} rows, ms" for n in COUNTS))
    results = [race(**calls(count)) for count in COUNTS]
    for name in results[0]:
        row(name, *(f"{seconds[name] * 1e3:.3g}" for seconds in results))
