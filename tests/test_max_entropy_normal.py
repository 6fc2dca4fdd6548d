import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats
from torch.testing import assert_close

from pyro_manifold import (
    HPD,
    SPD,
    Circle,
    Euclidean,
    Grassmann,
    Hyperbolic,
    MaxEntropyNormal,
    Product,
    RiemannianGaussian,
    SpecialOrthogonal,
    Sphere,
    Stiefel,
    Torus,
    frechet_mean,
)

from .cases import sparing
from .grids import rule
from .truth import F64, Z_LIMIT, random_points, rotated, tensor, z_scores

SO3 = SpecialOrthogonal(3)
SPACES = [Circle(), Torus(3), Sphere(2), SO3, Hyperbolic(3), SPD(3), Euclidean(2)]
SPACES += [Torus(5), Sphere(1), Sphere(6), Grassmann(4, 1), Hyperbolic(2), SPD(1), SPD(2)]


def precision(scales):
    return rotated(tensor(scales) ** -2, len(scales), symmetric=True)


def log_normalizer(manifold, precision):
    loc = random_points(manifold)
    return -MaxEntropyNormal(manifold, loc, precision).log_density(loc).item()


@pytest.mark.parametrize("manifold", [*SPACES, Sphere(200), Hyperbolic(40), Torus(32)], ids=str)
def test_an_isotropic_law_is_the_riemannian_gaussian(manifold):
    scales = tensor([1e-4, 0.3, 1.5, 4.0 if manifold.log_volume == math.inf else 1e3])
    loc, x = random_points(manifold, 2)
    law = MaxEntropyNormal(manifold, loc, torch.eye(manifold.dim) / scales[:, None, None] ** 2)
    gaussian = RiemannianGaussian(manifold, loc, scales)
    assert_close(law.log_prob(x), gaussian.log_prob(x), atol=1e-8, rtol=1e-12)
    assert_close(law.entropy(), gaussian.entropy(), atol=1e-7, rtol=1e-8)


@settings(max_examples=15)
@given(wide=st.floats(0.01, 4), ratio=st.floats(1, 1e4), sign=st.sampled_from([1, -1]))
def test_normalisers_of_surfaces_against_a_bessel_integral(wide, ratio, sign):
    space, low, high = Sphere(2) if sign > 0 else Hyperbolic(2), wide**-2, (ratio / wide) ** 2

    def ring(r):
        sine = math.sin(r) if sign > 0 else math.sinh(r)
        return (
            2 * math.pi * sine * math.exp(-low * r * r / 2) * special.i0e((high - low) * r * r / 4)
        )

    end = min(space.injectivity_radius, wide * (wide + 12))
    exact = integrate.quad(
        ring, 0, end, points=end * 0.3 ** np.arange(1, 14), epsabs=0, epsrel=1e-11
    )[0]
    found = log_normalizer(space, tensor([low, high]).diag())
    assert found == pytest.approx(math.log(exact), abs=1e-9)


def test_the_normaliser_of_rotations_stops_at_the_cut_locus():
    gamma, ((r, dr), (z, dz), (a, da)) = (
        precision([0.7, 1.5, 6.0]),
        (rule(*each, 80) for each in [(0, math.pi), (-1, 1), (0, 2 * math.pi)]),
    )
    ring = (1 - z[:, None] ** 2).sqrt()
    u = torch.stack(torch.broadcast_tensors(ring * a.cos(), ring * a.sin(), z[:, None]), -1)
    kernel = ((u @ gamma * u).sum(-1, keepdim=True) * r**2 / -2).exp()
    exact = dz @ (kernel @ (dr * (2 - 2 * r.cos()))) @ da
    assert log_normalizer(SO3, gamma) == pytest.approx(exact.log().item(), abs=1e-10)


@pytest.mark.parametrize("dim", [2, 3, 4, 7])
@pytest.mark.parametrize(("common", "own"), [(1.5, 1.0), (4.0, 0.3), (3.0, 1e-3), (0.3, 40.0)])
def test_normalisers_of_tori_against_a_one_factor_integral(dim, common, own):
    loadings = common * np.linspace(-1, 0.9, dim) + 0.05
    covariance = np.outer(loadings, loadings) + own**2 * np.eye(dim)

    def inside(z):
        masses = special.ndtr((math.pi - loadings * z) / own) - special.ndtr(
            (-math.pi - loadings * z) / own
        )
        return stats.norm.pdf(z) * masses.prod()

    edges = np.abs(math.pi + own * np.arange(-6, 7, 3))[:, None] / np.abs(loadings)
    mass = (
        2
        * integrate.quad(
            inside, 0, 10, points=edges.clip(0, 9).ravel(), epsabs=0, epsrel=1e-11, limit=200
        )[0]
    )
    exact = math.log(mass) + np.linalg.slogdet(2 * math.pi * covariance)[1] / 2
    found = log_normalizer(Torus(dim), np.linalg.inv(covariance))
    assert found == pytest.approx(exact, abs=1e-8 if dim <= 3 else 1e-4)


@pytest.mark.parametrize("scales", [[0.2, 1.0, 1.4], [0.05, 0.3, 0.5, 0.8, 1.0, 1.3]], ids=len)
def test_normalisers_of_matrices_against_gauss_hermite(scales):
    space, gamma = SPD(2 if len(scales) == 3 else 3), precision(scales)
    nodes, weights = map(tensor, np.polynomial.hermite_e.hermegauss(8))
    z, masses = (torch.cartesian_prod(*[each] * space.dim) for each in (nodes, weights))
    root = torch.linalg.cholesky(gamma.inverse())
    values = torch.linalg.eigvalsh(space.unpack(z @ root.T))
    halves = torch.combinations(torch.arange(space.n)).T
    gaps = (values[:, halves[1]] - values[:, halves[0]]) / 2 + 1e-100
    exact = (masses.prod(-1) @ (gaps.sinh() / gaps).prod(-1)).log() + root.logdet()
    assert log_normalizer(space, gamma) == pytest.approx(exact.item(), abs=1e-6)


def wide_precision(manifold):
    return precision(
        np.linspace(0.5, 1.2 if manifold.log_volume == math.inf else 2.0, manifold.dim + 1)[1:]
    )


@pytest.mark.parametrize("manifold", sparing(SPACES, *range(7)), ids=str)
def test_wide_draws_and_their_gradients(manifold):
    loc, gamma = random_points(manifold), wide_precision(manifold).requires_grad_()
    weight = gamma.detach().inverse()
    exact = (MaxEntropyNormal(manifold, loc, gamma).tangent_covariance * weight).sum()
    slope = torch.autograd.grad(exact, gamma)[0]
    copies = gamma.detach().expand(100, -1, -1).clone().requires_grad_()
    law = MaxEntropyNormal(manifold, loc, copies)
    for draws in (law.sample((200,)), law.rsample((200,))):
        v = manifold.to_normal(loc, draws)
        values = (v @ weight * v).sum(-1).mean(0)
        assert z_scores(values, exact) < Z_LIMIT < z_scores(values, 1.07 * exact)
    slopes = torch.autograd.grad(values.sum(), copies)[0]
    assert z_scores(slopes, slope).max() < Z_LIMIT < z_scores(slopes, 1.15 * slope).max()


@pytest.mark.parametrize("manifold", [*SPACES, Sphere(30), Hyperbolic(12)], ids=str)
def test_fit_matches_the_mean_and_the_covariance(manifold):
    points = MaxEntropyNormal(
        manifold, random_points(manifold), 3 * manifold.dim * wide_precision(manifold)
    ).sample((2, 300))
    weights = torch.rand(300, dtype=F64)
    law = MaxEntropyNormal.fit(manifold, points.numpy(), weights)
    assert manifold.distance(law.mean, frechet_mean(manifold, points, weights)).max() < 1e-7
    v = manifold.to_normal(law.loc.unsqueeze(1), points)
    tolerance = 1e-3 if manifold == Torus(5) else 1e-6
    assert_close(law.tangent_covariance, v.mT * weights @ v / weights.sum(), atol=tolerance, rtol=0)


def test_fit_is_differentiable():
    points = MaxEntropyNormal(Sphere(2), tensor([0, 0, 1]), precision([0.3, 0.6])).sample((8,))
    weights = torch.rand(8, dtype=F64).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda w: MaxEntropyNormal.fit(Sphere(2), points, w).precision_matrix,
        weights,
        atol=1e-4,
        fast_mode=True,
    )


def test_data_too_wide_for_the_family_get_a_flat_direction():
    angles = torch.linspace(-2.6, 2.6, 200)
    girdle = Sphere(2).project(
        torch.stack([angles.cos(), angles.sin(), 0.05 * torch.randn(200)], -1)
    )
    law = MaxEntropyNormal.fit(Sphere(2), girdle)
    low, high = torch.linalg.eigvalsh(law.precision_matrix.double())
    assert 0 < low < 1e-5 * high
    assert law.log_prob(girdle).isfinite().all()


def test_refusals():
    for space in (SPD(4), HPD(2), Stiefel(3, 2), Torus(33), Product(Circle(), Sphere(2))):
        with pytest.raises(ValueError, match=r"MaxEntropyNormal supports Euclidean.*SPD\(n\)"):
            MaxEntropyNormal(space, random_points(space), torch.eye(space.dim))
    with pytest.raises(ValueError, match=r"must end in \(2, 2\)"):
        MaxEntropyNormal(Sphere(2), [0, 0, 1], torch.eye(3))
    with pytest.raises(ValueError, match="precision_matrix is not positive definite"):
        MaxEntropyNormal(Sphere(2), [0, 0, 1], [[1, 2], [2, 1]])
    with pytest.raises(ValueError, match="scale over 5"):
        MaxEntropyNormal(SPD(3), torch.eye(3), torch.eye(6) / 36)
    with pytest.raises(ValueError, match="identical"):
        MaxEntropyNormal.fit(Torus(2), [[1.0, 2.0]] * 3)
    with pytest.raises(ValueError, match="agree in some direction"):
        MaxEntropyNormal.fit(Torus(2), [[1.0, 2.0], [1.5, 2.5], [0.0, 1.0]])
    with pytest.raises(ValueError, match="agree in some direction"):
        MaxEntropyNormal.fit(Sphere(2), Sphere(2).project([[1, 0, 0], [1, 0.2, 0], [1, -0.5, 0]]))
