"""Steps of Pyro's inference, beside the same model with Normal latents."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from pyro.infer.mcmc.util import initialize_model
from pyro.ops.integrator import potential_grad
from timing import compare, speed_heading

from pyro_manifold import Sphere, Uniform, VonMisesFisher


def normal(loc, scale):
    return dist.Normal(loc, scale.unsqueeze(-1)).to_event(1)


def local_latents(family, constraint, data):
    """A model with one latent for each datum, and a guide of the same family."""
    centre, spread = data[0].clone(), torch.tensor(10.0)

    def model():
        with pyro.plate("data", len(data)):
            latent = pyro.sample("latent", family(centre, spread))
            pyro.sample("x", family(latent, spread), obs=data)

    def guide():
        loc = pyro.param(f"{family.__name__}_loc", data.clone, constraint)
        width = pyro.param(
            f"{family.__name__}_width", lambda: spread.repeat(len(data)), dist.constraints.positive
        )
        with pyro.plate("data", len(data)):
            pyro.sample("latent", family(loc, width))

    return model, guide


def svi_row(d, n, auto, target=None):
    data, steps = Uniform(Sphere(d - 1)).sample((n,)), []
    for family, constraint in [
        (VonMisesFisher, Sphere(d - 1).constraint),
        (normal, dist.constraints.real),
    ]:
        model, guide = local_latents(family, constraint, data)
        if auto:
            guide = AutoNormal(model)
            guide._pyro_name += family.__name__  # the two guides share one parameter store
        steps.append(SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), Trace_ELBO()).step)
    pyro.clear_param_store()
    work = f"SVI step, {n:,} latents, d = {d}, {'`AutoNormal`' if auto else 'guide by hand'}"
    compare(work, steps[0], {"Normal latents": steps[1]}, target)


def leapfrog_row(d, n):
    data = Uniform(Sphere(d - 1)).sample((n,))

    def gradient(prior, family):
        def model():
            loc = pyro.sample("loc", prior)
            spread = pyro.sample("spread", dist.Gamma(2.0, 0.1))
            with pyro.plate("data", n):
                pyro.sample("x", family(loc, spread), obs=data)

        start, potential, _, _ = initialize_model(model)
        return lambda: potential_grad(potential, start)

    ours = gradient(Uniform(Sphere(d - 1)), VonMisesFisher)
    peer = gradient(normal(torch.zeros(d), torch.tensor(1.0)), normal)
    with pyro.validation_enabled(False):  # as MCMC runs
        compare(f"NUTS leapfrog step, {n:,} data, d = {d}", ours, {"Normal latents": peer})


def inference():
    speed_heading("Inference, float32")
    for auto in (False, True):
        svi_row(3, 500, auto, 0.5)
        svi_row(16, 500, auto, 0.5)
        svi_row(8, 20_000, auto)
    leapfrog_row(3, 200)
    leapfrog_row(50, 20_000)
