"""Calls on one distribution, beside SciPy, TensorFlow Probability and power-spherical."""

import jax
import numpy as np
import torch
from power_spherical import PowerSpherical
from scipy import stats
from tensorflow_probability.substrates import jax as tfp
from timing import compare, speed_heading

from pyro_manifold import Mixture, Sphere, Uniform, VonMisesFisher

jax.config.update("jax_enable_x64", True)

KAPPA = 50.0
TARGET_SIZES = [(3, 1_000_000), (64, 100_000), (768, 10_000)]
OTHER_SIZES = [(2, 300_000), (7, 200_000), (20, 100)]


def unit_vectors(*shape, dtype=torch.float64):
    return Uniform(Sphere(shape[-1] - 1), dtype).sample(shape[:-1])


def cases(target):
    """Lengths, counts and targets: the sizes that have a target, then some that do not."""
    return [(*size, target) for size in TARGET_SIZES] + [(*size, None) for size in OTHER_SIZES]


def jitted(function, *arguments):
    compiled, arrays = jax.jit(function), [jax.numpy.asarray(a) for a in arguments]
    return lambda: compiled(*arrays).block_until_ready()


def sample_row(d, n, target):
    loc = unit_vectors(d)
    ours, scipy = VonMisesFisher(loc, KAPPA), stats.vonmises_fisher(loc.numpy(), KAPPA)
    jit = jitted(
        lambda loc, kappa, key: tfp.distributions.VonMisesFisher(loc, kappa).sample(n, seed=key),
        loc.numpy(),
        KAPPA,
        jax.random.PRNGKey(0),
    )
    peers = {"SciPy": lambda: scipy.rvs(n), "TFP, jitted": jit}
    compare(f"d = {d} × {n:,}", lambda: ours.sample((n,)), peers, target)


def log_prob_rows(d, n, target):
    loc, points = unit_vectors(d), unit_vectors(n, d)
    checked, unchecked = (VonMisesFisher(loc, KAPPA, validate) for validate in (True, False))
    scipy = stats.vonmises_fisher(loc.numpy(), KAPPA)
    jit = jitted(
        lambda loc, kappa, x: tfp.distributions.VonMisesFisher(loc, kappa).log_prob(x),
        loc.numpy(),
        KAPPA,
        points.numpy(),
    )
    work = f"d = {d} × {n:,}"
    with np.errstate(divide="ignore"):  # SciPy's normaliser underflows at d = 768
        peer = {"SciPy": lambda: scipy.logpdf(points.numpy())}
        compare(work, lambda: checked.log_prob(points), peer, target)
    work += ", validation off"
    compare(work, lambda: unchecked.log_prob(points), {"TFP, jitted": jit}, target and 1)


def training_row(d, batch, target):
    loc = unit_vectors(batch, d, dtype=torch.float32).requires_grad_()
    kappa = torch.logspace(0, 3, batch).requires_grad_()

    def step(family):
        law = family(loc, kappa)
        torch.autograd.grad(law.log_prob(law.rsample()).sum(), (loc, kappa))

    peer = {"power-spherical": lambda: step(PowerSpherical)}
    compare(f"d = {d}, batch {batch:,}", lambda: step(VonMisesFisher), peer, target)


def fit_row(d, n):
    points = VonMisesFisher(unit_vectors(d), KAPPA).sample((n,))
    peer = {"SciPy": lambda: stats.vonmises_fisher.fit(points.numpy())}
    compare(f"`fit`, d = {d} × {n:,}", lambda: VonMisesFisher.fit(points), peer)


def mixture_rows(d, count, n):
    locs, kappas, points = unit_vectors(count, d), np.full(count, KAPPA), unit_vectors(n, d)
    ours = Mixture(VonMisesFisher(locs, kappas))

    def peer(locs, kappas):
        return tfp.distributions.MixtureSameFamily(
            tfp.distributions.Categorical(logits=0 * kappas),
            tfp.distributions.VonMisesFisher(locs, kappas),
        )

    work = f"{count} components, d = {d} × {n:,}"
    jit = jitted(lambda m, k, x: peer(m, k).log_prob(x), locs.numpy(), kappas, points.numpy())
    compare(f"`Mixture.log_prob`, {work}", lambda: ours.log_prob(points), {"TFP, jitted": jit})
    key, few = jax.random.PRNGKey(0), n // 10
    jit = jitted(lambda m, k, key: peer(m, k).sample(few, seed=key), locs.numpy(), kappas, key)
    work = f"{count} components, d = {d} × {few:,}"
    compare(f"`Mixture.sample`, {work}", lambda: ours.sample((few,)), {"TFP, jitted": jit})


def other_rows():
    loc, kappa = unit_vectors(256, 16), torch.logspace(0, 3, 256, dtype=torch.float64)
    ours, theirs = VonMisesFisher(loc, kappa), PowerSpherical(loc, kappa)
    peer = {"power-spherical": lambda: PowerSpherical(loc, kappa)}
    compare("Constructor, d = 16, batch 256", lambda: VonMisesFisher(loc, kappa), peer)
    compare("`entropy`, d = 16, batch 256", ours.entropy, {"power-spherical": theirs.entropy})
    uniform = Uniform(Sphere(4), torch.float64)
    peer = {"SciPy": lambda: stats.uniform_direction.rvs(5, 500_000)}
    compare("`Uniform.sample`, d = 5 × 500,000", lambda: uniform.sample((500_000,)), peer)
    for d, n in [(3, 1_000_000), (64, 100_000), (5, 100)]:
        fit_row(d, n)
    mixture_rows(3, 50, 50_000)
    mixture_rows(128, 30, 10_000)


def sample():
    speed_heading("`sample`, float64")
    for case in cases(2):
        sample_row(*case)


def log_prob():
    speed_heading("`log_prob`, float64")
    for case in cases(2):
        log_prob_rows(*case)


def training():
    speed_heading("Construct, `rsample`, `log_prob` and backward, a κ for each row, float32")
    for case in [(3, 256, 1), (16, 256, 1), (256, 256, 1), (10, 8, None), (40, 20_000, None)]:
        training_row(*case)


def other():
    speed_heading("Other calls, float64")
    other_rows()
