"""Calls that none of the peers has, so that a slowdown in them shows."""

from functools import partial

import torch
from timing import heading, race, row
from torch.distributions import biject_to, kl_divergence

import pyro_manifold as pm
from pyro_manifold import Sphere, Torus, Uniform, VonMisesFisher, from_lat_lon, to_lat_lon

COUNTS = (100, 200_000)
CURVED_COUNTS = (100, 20_000)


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


def curved_calls(count):
    calls, points, scale = {}, {}, torch.full((count,), 0.5, dtype=torch.float64)
    for space in (
        pm.Hyperbolic(3),
        pm.SPD(4),
        pm.SpecialOrthogonal(3),
        pm.Grassmann(6, 2),
        pm.Stiefel(6, 2),
    ):
        centre = biject_to(space.constraint)(torch.zeros(space.dim, dtype=torch.float64))
        x, y = space.from_normal(
            centre, 0.4 * torch.randn(2, count, space.dim, dtype=torch.float64)
        )
        v, points[type(space)] = space.log(x, y), x
        arguments = {
            "project": [x],
            "distance": [x, y],
            "exp": [x, v],
            "log": [x, y],
            "transport": [x, y, v],
            "log_volume_density": [x, y],
        }
        for name, given in arguments.items():
            calls[f"`{space}.{name}`"] = partial(getattr(space, name), *given)
    for form, kind, extra in [
        ("poincare_ball", pm.Hyperbolic, ()),
        ("half_space", pm.Hyperbolic, ()),
        ("quaternion", pm.SpecialOrthogonal, ()),
        ("projector", pm.Grassmann, (2,)),
    ]:
        calls[f"`to_{form}`"] = export = partial(getattr(pm, f"to_{form}"), points[kind])
        calls[f"`from_{form}`"] = partial(getattr(pm, f"from_{form}"), export(), *extra)
    hyperboloid = pm.HyperbolicVonMisesFisher(points[pm.Hyperbolic], scale)
    exits, pose = pm.HyperbolicVonMises(0.0, scale, 2.0), pm.Product(pm.SPD(4), pm.Circle())
    fisher = pm.MatrixFisher(points[pm.SpecialOrthogonal] * 5, pm.SpecialOrthogonal(3))
    bingham, kent = pm.Bingham(points[pm.SPD]), pm.Kent(torch.eye(3), 10 * scale, scale)
    axis = torch.eye(3)[0]
    watson = pm.Watson(axis, scale)
    return calls | {
        "`MatrixFisher.mode`, SO(3)": lambda: fisher.mode,
        "`MatrixFisher.first_moment`": lambda: fisher.first_moment,
        "`MatrixFisher.entropy`": fisher.entropy,
        "`MatrixFisher.conjugate_update`": lambda: fisher.conjugate_update(fisher),
        "`kl_divergence`, matrix Fisher laws": lambda: kl_divergence(fisher, fisher),
        "`Bingham.mode`, d = 4": lambda: bingham.mode,
        "`Bingham.second_moment`": lambda: bingham.second_moment,
        "`Bingham.entropy`": bingham.entropy,
        "`MatrixBingham.entropy`, rank 2": pm.MatrixBingham(points[pm.SPD], 2).entropy,
        "`Uniform.sample`, `Stiefel(6, 2)`": Uniform(pm.Stiefel(6, 2), torch.float64)
        .expand([count])
        .sample,
        "`Kent.mode`": lambda: kent.mode,
        "`Watson.mode`": lambda: watson.mode,
        "`Kent.entropy`": kent.entropy,
        "`Watson.entropy`": watson.entropy,
        "`PowerSpherical.entropy`": pm.PowerSpherical(axis, scale).entropy,
        "`Product.join` and `split`": lambda: pose.split(pose.join(points[pm.SPD], scale)),
        "`RiemannianGaussian.entropy`": pm.RiemannianGaussian(
            pm.SPD(4), points[pm.SPD], scale
        ).entropy,
        "`kl_divergence`, hyperboloid laws": lambda: kl_divergence(hyperboloid, hyperboloid),
        "`HyperbolicVonMises.entropy`": exits.entropy,
        "`HyperbolicVonMises.exit_point`": lambda: exits.exit_point(scale),
    }


def alone():
    heading("Calls with no peer, d = 3, float64", "Work", *(f"{n:,} rows, ms" for n in COUNTS))
    results = [race(**calls(count)) for count in COUNTS]
    for name in results[0]:
        row(name, *(f"{seconds[name] * 1e3:.3g}" for seconds in results))
    heading("The same on curved spaces", "Work", *(f"{n:,} rows, ms" for n in CURVED_COUNTS))
    results = [race(1, **curved_calls(count)) for count in CURVED_COUNTS]
    for name in results[0]:
        row(name, *(f"{seconds[name] * 1e3:.3g}" for seconds in results))
