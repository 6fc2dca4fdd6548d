"""The engine for isotropic laws against closed forms, and the closed forms against the engine."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from pyro_manifold import HPD, SPD, Euclidean, RiemannianGaussian, Sphere, VonMisesFisher
from pyro_manifold.distributions.isotropic import DistanceLaw
from pyro_manifold.manifolds.sphere import _FromPolar
from pyro_manifold.numerics import blocks
from pyro_manifold.numerics.polar_angle import PolarAngle
from pyro_manifold.numerics.radial import RadialLaw
from pyro_manifold.numerics.random import rejection_sample, standard_normal, uniform

from .cases import Bell
from .truth import F64, random_points, random_unit, reference_rows, tensor, unit


@pytest.mark.parametrize("row", reference_rows("RiemannianGaussian", "Sphere"), ids=str)
def test_reference_rows_from_the_kernel_alone(row):
    d, r = row["manifold"][1] + 1, row["at"]
    law = Bell(Sphere(d - 1), unit(1, length=d), tensor(row["params"]["scale"]))
    score = law.log_density(unit(math.cos(r), math.sin(r), length=d)).item()
    assert score == pytest.approx(row["log_density"], rel=1e-12, abs=1e-12)


@pytest.mark.parametrize("dim", [1, 3, 2000])
@pytest.mark.parametrize("scale", [1e-15, 0.7, 1e15])
def test_an_unbounded_law_at_any_scale(dim, scale):
    law, sigma = DistanceLaw(Euclidean(dim), Bell.log_kernel), tensor(scale)
    exact = dim / 2 * math.log(2 * math.pi * scale**2)
    assert law.log_normalizer(sigma).item() == pytest.approx(exact, rel=1e-12)
    r = law.sample((4000,), sigma)
    assert_close(law.cdf(r, sigma), tensor(stats.chi.cdf(r / scale, dim)), atol=1e-9, rtol=0)
    assert stats.kstest(r / scale, stats.chi(dim).cdf).pvalue > 1e-4
    assert stats.kstest(r / scale * (1 + 0.15 / dim**0.5), stats.chi(dim).cdf).pvalue < 1e-4
    assert_close(law.velocity(r, sigma)[:, 0], r / scale)


@dataclass(frozen=True)
class GammaLaw(RadialLaw):
    upper = math.inf

    def log_weight(self, r, shape, rate):
        return torch.xlogy(shape - 1, r) - rate * r


def test_gradients_in_two_parameters():
    shape, rate = (tensor([value] * 50).requires_grad_() for value in (9.0, 2.0))
    r = GammaLaw().rsample((50,), shape, rate)
    by_shape, by_rate = torch.autograd.grad(r.sum(), (shape, rate))
    level = stats.gamma.cdf(2 * r.detach(), 9)
    exact = (stats.gamma.ppf(level, 9 + 1e-5) - stats.gamma.ppf(level, 9 - 1e-5)) / 4e-5
    assert_close(by_shape, tensor(exact))
    assert_close(by_rate, -r / 2)


@pytest.mark.parametrize("d", [2, 3, 4, 5, 17, 768, 50_000])
def test_vmf_fast_paths_match_the_engine(d):
    fast, engine = PolarAngle(d), DistanceLaw(Sphere(d - 1), VonMisesFisher.log_kernel)
    kappa = torch.cat([tensor([0.0]), 10 ** (26 * torch.rand(600, dtype=F64) - 6)])
    assert_close(fast.log_normalizer(kappa), engine.log_normalizer(kappa), atol=1e-12, rtol=1e-13)
    r = fast.sample(kappa.shape, kappa)
    assert_close(fast.velocity(r, kappa), engine.velocity(r, kappa), atol=0, rtol=1e-7)
    assert stats.kstest(engine.cdf(r, kappa), "uniform").pvalue > 1e-4
    assert stats.kstest(engine.cdf(r * (1 + 0.5 / d**0.5), kappa), "uniform").pvalue < 1e-4


@pytest.mark.parametrize("d", [2, 3, 6])
def test_from_polar_matches_the_general_formula(d):
    sphere = Sphere(d - 1)
    x, r, direction = (
        1.0005 * random_unit(5, d),
        3 * torch.rand(4, 1, dtype=F64),
        random_unit(d - 1),
    )
    leaves, weights = (
        [t.requires_grad_() for t in (x, r, direction)],
        torch.randn(4, 5, d, dtype=F64),
    )
    results = []
    for function in (sphere.from_polar, _FromPolar(sphere).formula):
        y = function(x, r, direction / direction.norm())  # defined for unit directions only
        results.append((y, torch.autograd.grad(y, leaves, weights)))
    assert_close(*results)


@pytest.mark.parametrize("d", [3, 40])
@pytest.mark.parametrize("shapes", [((900, 1), (7,)), ((7, 1), (900,)), ((9, 1, 100), (7, 1))])
def test_pairwise_versine_matches_the_naive_formula(d, shapes):
    leaves = [(random_unit(*shape, d) * (1 + 1e-3 * torch.rand(*shape, 1))) for shape in shapes]
    x, y = (leaf.requires_grad_() for leaf in leaves)
    fast, naive = Sphere(d - 1).versine(x, y), 1 - torch.cosine_similarity(x, y, -1)
    weights = torch.randn_like(naive)
    assert_close(fast, naive, atol=1e-14, rtol=0)
    for create_graph in (False, True):
        grads = (torch.autograd.grad(r, leaves, weights, True, create_graph) for r in (fast, naive))
        assert_close(*grads)


def test_blocks_cover_a_broadcast_batch(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 12)
    a, b, seen = torch.randn(5, 1, 7, 2), torch.randn(3, 1), []

    def function(shape, a, b):
        seen.append(math.prod(shape))
        return a * b.unsqueeze(-1)

    assert torch.equal(blocks.in_blocks(function, (5, 3, 7), [a, b], [1, 0], 2), a * b[..., None])
    assert max(seen) <= 6


def test_bulk_normal_draws():
    draws = standard_normal((400_001,), tensor(0.0))
    assert stats.kstest(draws, "norm").pvalue > 1e-4
    assert stats.kstest(draws * 1.02, "norm").pvalue < 1e-4
    # The two draws of a Box-Muller pair are independent.
    assert stats.kstest(draws[:200_000] ** 2 + draws[200_001:] ** 2, "chi2", (2,)).pvalue > 1e-4


def test_a_spent_bound_raises():
    def reject_all(shape, _):
        return torch.zeros(shape), torch.ones(shape, dtype=torch.bool)

    with pytest.raises(RuntimeError, match="accepted nothing"):
        rejection_sample(reject_all, torch.zeros(3))


@pytest.mark.parametrize("count", [5, 9000])
def test_vmf_backward_pass_matches_autograd_when_each_input_has_its_own_axis(count):
    inputs = random_unit(count, 1, 1, 3), random_unit(2, 1, 3), tensor([0.5, 3.0, 40.0])
    x, loc, kappa = leaves = [t.requires_grad_() for t in inputs]
    scores = VonMisesFisher(loc, kappa).log_prob(x)
    naive = kappa * torch.cosine_similarity(x, loc, -1) + (kappa / kappa.sinh()).log()
    weights = torch.randn_like(scores)
    assert_close(scores, naive - math.log(4 * math.pi))
    assert_close(*(torch.autograd.grad(result, leaves, weights) for result in (scores, naive)))


@pytest.fixture
def three_threads():
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("space", [SPD(3), SPD(9), HPD(4)], ids=str)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_threads_change_no_result_and_no_setting(space, mode):
    def work():
        with mode():
            law = RiemannianGaussian.fit(space, points + 0)
            scores = law.log_prob(points)
        leaf = points.clone().requires_grad_()
        return law.loc, scores, torch.autograd.grad(space.distance(points[0], leaf).sum(), leaf)

    points = random_points(space, 3001)
    threaded = work()
    with ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 3
    with pytest.raises(ValueError, match=r"points\[3000\] is not positive definite"):
        RiemannianGaussian.fit(space, torch.cat([points[1:], -points[:1]]))
    torch.set_num_threads(1)
    assert_close(threaded, work())


def test_bulk_uniform_draws():
    like = tensor(0.0)
    first, second = uniform((3, 100_001), like), uniform((3, 100_001), like)
    assert (first.dtype, first.shape) == (F64, (3, 100_001))
    assert 0 <= first.min() < first.max() < 1
    assert stats.kstest(first.view(-1), "uniform").pvalue > 1e-4
    assert stats.kstest(first.view(-1) ** 1.02, "uniform").pvalue < 1e-4
    assert (
        torch.corrcoef(torch.stack([first[0, 1:], first[0, :-1], second[0, 1:]]))[0, 1:].abs().max()
        < 0.013
    )
