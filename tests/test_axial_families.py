"""Bingham, Watson, Kent, power spherical and angular Gaussian laws against outside truths."""

import math

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from torch.testing import assert_close

from pyro_manifold import (
    AngularCentralGaussian,
    Bingham,
    Grassmann,
    Kent,
    MatrixAngularCentralGaussian,
    MatrixBingham,
    PowerSpherical,
    Sphere,
    Stiefel,
    Uniform,
    VonMisesFisher,
    Watson,
)
from pyro_manifold.numerics.power_angle import PowerAngle

from .cases import both_dtypes
from .grids import grid
from .test_linear_laws import Family
from .truth import F64, Z_LIMIT, random_points, random_unit, rotated, tensor, unit, z_scores


def log_kummer(p, n, kappa):
    """log E exp(κ t) for t ~ Beta(p/2, (n − p)/2)."""
    with mpmath.workdps(30):
        return float(mpmath.log(mpmath.hyp1f1(p / 2, n / 2, kappa, maxterms=10**6)))


@pytest.mark.parametrize("n", range(2, 11))
def test_every_grassmannian_with_a_parameter_of_rank_one(n):
    for p in range(1, n):
        for kappa in (3.0, -400.0, 1e5):
            family = Family(Grassmann(n, p), [kappa] + [0] * (n - 1))
            exact = pytest.approx(log_kummer(p, n, kappa), abs=1e-8, rel=0)
            assert family.log_z(family.parameter()).item() == exact


@pytest.mark.parametrize("a", [[3, 1, 0, -2], [20, 20, 4, -9], [9, 0, 0, -9]], ids=str)
def test_planes_in_four_dimensions_by_two_spheres(a):
    """A plane is a pair of unit vectors, and the energy is a diagonal form in them."""
    signs = tensor([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
    points, volumes = grid(Sphere(2))
    kappa = (points * (signs @ tensor(a) / 2)).norm(dim=-1)
    exact = (volumes @ (kappa.sinh() / kappa) / (4 * math.pi)).log() + sum(a) / 2
    assert_close(Family(Grassmann(4, 2), a).log_z(rotated(a, 4, True)), exact, atol=1e-9, rtol=0)


@pytest.mark.parametrize("d", [2, 3, 50, 1000])
@pytest.mark.parametrize("kappa", [-1e5, -30.0, 0.0, 1e-4, 4.0, 600.0, 1e5])
def test_watson_and_bingham_normalisers(d, kappa):
    loc, x = unit(3, 4, length=d), random_unit(3, d)
    exact = kappa * (x @ loc) ** 2 - log_kummer(1, d, kappa) - Sphere(d - 1).log_volume
    for law in (Watson(loc, kappa), Bingham(kappa * loc.outer(loc))):
        assert_close(law.log_prob(x), exact, atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    "law",
    [
        *(Watson(unit(1, 2, length=d), kappa) for d in (2, 3, 500) for kappa in (1e17, -1e17)),
        Kent(torch.eye(3, dtype=F64), 1e17, 2e16),
        PowerSpherical(unit(1, 2, 2), 1e17),
    ],
    ids=lambda law: f"{type(law).__name__}-{law.event_shape[0]}-{law.concentration}",
)
def test_huge_concentrations(law):
    scores, entropy = -law.log_prob(law.sample((2000,))), law.entropy()
    assert z_scores(scores, entropy) < Z_LIMIT < z_scores(scores, entropy + 0.2 * scores.std())


def test_watson_refuses_infinity():
    with pytest.raises(ValueError, match=r"concentration\[1\] is -inf, but must be finite"):
        Watson(unit(1, 2), [1.0, -math.inf])


def test_bingham_refusals():
    with pytest.raises(ValueError, match=r"C\(n, rank\) is at most 1,024"):
        MatrixBingham(torch.zeros(13, 13), 5)
    with pytest.raises(ValueError, match="at most 1,024"):
        Bingham.fit(torch.eye(1025))
    with pytest.raises(ValueError, match="square matrices"):
        Bingham(torch.zeros(3, 2))
    with pytest.raises(ValueError, match="0 < p < n"):
        MatrixBingham(torch.zeros(3, 3), 3)


def test_derivatives_of_a_mode_with_ties_on_each_side():
    def projector(parameter):
        mode = MatrixBingham(parameter, 2).mode
        return mode @ mode.T

    parameter = rotated([2, 2, 0, 0], 4, True).requires_grad_()
    assert torch.autograd.gradcheck(projector, parameter, fast_mode=True)
    assert torch.autograd.gradgradcheck(projector, parameter, fast_mode=True)


def kent_log_normalizer(kappa, beta):
    """Kent's series, or for large parameters the integral along the minor axis."""
    if beta < 20:
        terms = (
            mpmath.gamma(j + 0.5) / mpmath.gamma(j + 1) * beta ** (2 * j)
            * mpmath.mpf(kappa / 2) ** (-2 * j - 0.5) * mpmath.besseli(2 * j + 0.5, kappa)
            for j in range(90)
        )  # fmt: skip
        return float(mpmath.log(2 * mpmath.pi * sum(terms)))
    z = torch.linspace(-1, 1, 201, dtype=F64)[:, None] * 12 / math.sqrt(kappa + 2 * beta)
    angle, radius = torch.linspace(0, 2 * math.pi, 20_001, dtype=F64)[1:], (1 - z * z).sqrt()
    energy = kappa * radius * angle.cos() + beta * ((radius * angle.sin()) ** 2 - z * z)
    return (energy.logsumexp((0, 1)) + ((z[1] - z[0]) * angle[0]).log()).item()


@pytest.mark.parametrize(
    ("kappa", "beta"),
    [(1e-3, 5), (8, 0), (8, 3), (20, 15), (1e3, 499), (1e5, 2e4), (1e5, 5e4), (1e5, 1e5), (0, 1e5)],
)
def test_kent_normaliser(kappa, beta):
    axes = random_points(Stiefel(3, 3))
    exact = pytest.approx(kappa - kent_log_normalizer(kappa, beta), abs=1e-8, rel=0)
    law = Kent(axes, kappa, beta)
    assert law.log_prob(axes[:, 0]).item() == exact
    scores = law.log_prob(law.sample((4000,)))
    assert law.log_prob(law.mode) >= scores.max()
    assert z_scores(-scores, law.entropy()) < Z_LIMIT < z_scores(-scores, law.entropy() + 0.15)


def test_kent_without_ovalness_is_von_mises_fisher():
    axes, beta = random_points(Stiefel(3, 2)), tensor(0.0).requires_grad_()
    x = random_unit(5, 3)
    scores = Kent(axes, 4.0, beta).log_prob(x)
    assert_close(scores, VonMisesFisher(axes[:, 0], 4.0).log_prob(x))
    major, minor = x @ axes[:, 1], x @ torch.linalg.cross(*axes.T)
    assert_close(torch.autograd.grad(scores.sum(), beta)[0], (major**2 - minor**2).sum())


def assert_stationary(family, fitted, points, weights):
    leaves = [value.clone().requires_grad_() for value in fitted._parameters.values()]
    total = family(*leaves).log_prob(points) @ weights / weights.sum()
    scale = 1 + max(leaf.abs().max() for leaf in leaves[1:])
    for leaf, slope in zip(leaves, torch.autograd.grad(total, leaves), strict=True):
        assert (slope.abs().max() * (scale.rsqrt() if leaf.dim() else scale)) < 1e-5


@pytest.mark.parametrize(
    "law",
    [
        Watson(unit(1, 2, 2), 8.0),
        Watson(unit(1, 2, length=20), -40.0),
        Watson(unit(1, 2), 1e5),
        Kent(torch.eye(3, dtype=F64), 20.0, 7.0),
        Kent(torch.eye(3, dtype=F64), 1e5, 4e4),
        Kent(torch.eye(3, dtype=F64), 4.0, 6.0),
    ],
    ids=lambda law: f"{type(law).__name__}-{law.concentration}",
)
def test_fit_maximises_the_likelihood(law):
    points, weights = law.sample((2000,)), torch.rand(2000, dtype=F64)
    fitted = law.fit(points.numpy(), weights)
    assert_stationary(type(law), fitted, points, weights)
    assert 0 < (fitted.log_prob(points) - law.log_prob(points)) @ weights < 20
    batch = law.fit(points, torch.stack([weights, weights.flip(0)]))
    assert_close(batch.concentration[0], fitted.concentration, atol=0, rtol=1e-5)


@pytest.mark.parametrize("family", [Watson, Kent])
def test_fit_is_differentiable_and_refuses_identical_points(family):
    points = VonMisesFisher(unit(1, 2, 2), 9.0).sample((8,))

    def scores(points):
        return family.fit(points).log_prob(torch.eye(3, dtype=F64))

    assert torch.autograd.gradcheck(scores, points.requires_grad_(), atol=1e-4, fast_mode=True)
    with pytest.raises(ValueError, match="agree in some direction"):
        family.fit(points[:1].float().expand(5, 3))


def test_watson_fits_fewer_points_than_dimensions():
    loc = random_unit(40)
    assert (Watson.fit(Watson(loc, 2000.0).sample((10,))).loc @ loc).abs() > 0.99


@pytest.mark.parametrize("d", [2, 3, 1000])
@pytest.mark.parametrize("kappa", [0.0, 0.3, 40.0, 9_000.0, 11_000.0, 1e8])
def test_power_spherical_against_the_beta_law(d, kappa):
    law, b = PowerSpherical(unit(1, length=d), tensor(kappa)), mpmath.mpf(d - 1) / 2
    with mpmath.workdps(40):
        log_z = mpmath.log(
            (4 * mpmath.pi) ** b * mpmath.gamma(b + kappa) / mpmath.gamma(2 * b + kappa)
        )
        entropy = log_z + kappa * (mpmath.digamma(2 * b + kappa) - mpmath.digamma(b + kappa))
    assert law.log_prob(law.mode).item() == pytest.approx(-float(log_z), abs=1e-9)
    assert law.entropy().item() == pytest.approx(float(entropy), abs=1e-8)

    def angles(kappa):
        levels = tensor([1e-4, 0.3, 0.6, 0.999]).numpy()
        return (
            2 * torch.tensor(special.betaincinv(float(b), float(b) + kappa, levels)).sqrt().asin()
        )

    step = 1e-4 * (kappa + float(b))
    exact = (angles(kappa + step) - angles(kappa - step)) / (2 * step)
    assert_close(
        PowerAngle(d).velocity(angles(kappa), tensor(kappa))[:, 0], exact, atol=0, rtol=1e-5
    )


@both_dtypes
@given(d=st.integers(2, 300), kappa=st.sampled_from([0, 1e-4, 1, 1e3, 1e5]), sign=st.booleans())
def test_draws_scores_and_gradients_are_finite(dtype, d, kappa, sign):
    kappa = torch.tensor(kappa, dtype=dtype, requires_grad=True)
    loc = random_unit(d).to(dtype)
    law = Watson(loc, -kappa) if sign else PowerSpherical(loc, kappa)
    scores = law.log_prob(law.rsample((20,)))
    assert scores.isfinite().all()
    assert torch.autograd.grad(scores.sum(), kappa)[0].isfinite()


@pytest.mark.parametrize("space", [Stiefel(5, 4), Grassmann(6, 2), Stiefel(30, 20)], ids=str)
def test_matrix_angular_gaussian_against_weighted_uniform_frames(space):
    scale = tensor(1 + 2 / space.n).requires_grad_()
    factor = torch.cat([scale[None], torch.ones(space.n - 1, dtype=F64)]).diag()
    law, flat = MatrixAngularCentralGaussian(space, scale_tril=factor), Uniform(space, F64)
    evenly = flat.sample((5000,))
    ratios = (law.log_prob(evenly) - flat.log_prob(evenly)).exp()
    assert z_scores(ratios, 1) < Z_LIMIT < z_scores(ratios, 1.06)
    draws = law.sample((5000,))
    inverses = (flat.log_prob(draws) - law.log_prob(draws)).exp()
    assert (
        z_scores(inverses, 1)
        < Z_LIMIT
        < z_scores(inverses * ratios.detach().square().mean() * 1.05, 1)
    )
    if isinstance(space, Stiefel):  # Gram-Schmidt alone would favour the first column
        assert z_scores(draws[:, 0, 0] ** 2 - draws[:, 0, -1] ** 2, 0) < Z_LIMIT


def test_angular_gaussian_does_not_depend_on_units():
    covariance, x = rotated([5, 1, 0.2], 3, True).float(), random_unit(4, 3).float()
    scores = [AngularCentralGaussian(covariance * k).log_prob(x) for k in (1.0, 1e-30, 1e30)]
    assert_close(scores[1:], scores[:1] * 2)
    with pytest.raises(ValueError, match="exactly one of"):
        AngularCentralGaussian()
    with pytest.raises(ValueError, match=r"needs shape \(4, 4\)"):
        MatrixAngularCentralGaussian(Stiefel(4, 2), covariance)
