import math

import pyro
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro.infer import Trace_ELBO
from scipy import special
from torch.distributions import Cauchy, MultivariateNormal, Wishart
from torch.testing import assert_close

from pyro_manifold import (
    SPD,
    Bingham,
    Circle,
    Euclidean,
    Gibbs,
    Grassmann,
    Hyperbolic,
    HyperbolicCylinder,
    HyperbolicSurface,
    HyperbolicVonMisesFisher,
    MatrixFisher,
    Product,
    RadialExponentialFamily,
    RiemannianGaussian,
    SpecialOrthogonal,
    Sphere,
    Stiefel,
    Torus,
    VonMisesFisher,
    rotation_momentum,
    su11_momentum,
)

from .test_svi import particles, train
from .truth import F64, Z_LIMIT, random_points, random_unit, tensor, z_scores

H2, SO3 = Hyperbolic(2), SpecialOrthogonal(3)


def outer(x):
    return (x.unsqueeze(-1) * x.unsqueeze(-2)).flatten(-2)


def quadratic(x):
    return torch.cat([x, outer(x)], -1)


def assert_same_law(law, known):
    points = known.sample((5,))
    error = (law.log_prob(points) - known.log_prob(points).view(5)).abs().max()
    assert error < law.log_normalizer_error + 1e-10 < 2e-9


@settings(max_examples=25)
@given(log_kappa=st.floats(-8, 11), seed=st.integers(0, 2**31))
def test_momentum_maps_give_the_known_laws(log_kappa, seed):
    torch.manual_seed(seed)
    kappa, direction, centre = math.exp(log_kappa), random_unit(3), random_points(H2)
    for law, known in [
        (Gibbs(Sphere(2), rotation_momentum, -kappa * direction), VonMisesFisher(direction, kappa)),
        (Gibbs(H2, su11_momentum, kappa / 5 * centre), HyperbolicVonMisesFisher(centre, kappa / 5)),
    ]:
        assert_same_law(law, known)
        assert_close(law.entropy(), known.entropy())


@pytest.mark.parametrize(
    ("space", "momentum"), [(Sphere(2), rotation_momentum), (H2, su11_momentum)]
)
def test_a_momentum_generates_a_flow_by_isometries(space, momentum):
    """The field X with dα = ω(X, ·) is Killing's exactly if the Hessian of α is a multiple of g."""
    x, xi = random_points(space), torch.randn(3, dtype=F64)
    hessian = torch.autograd.functional.hessian(
        lambda v: momentum(space.from_normal(x, v)) @ xi, torch.zeros(2, dtype=F64)
    )
    assert_close(hessian, -space.roots[0].curvature * (momentum(x) @ xi) * torch.eye(2, dtype=F64))


@pytest.mark.parametrize(
    "space",
    [
        Circle(),
        Sphere(1),
        Sphere(3),
        Torus(2),
        Euclidean(3),
        Hyperbolic(1),
        Hyperbolic(3),
        SPD(1),
        SpecialOrthogonal(2),
        Grassmann(3, 2),
        Product(Circle(), Euclidean(1)),
    ],
    ids=str,
)
def test_a_squared_distance_gives_the_riemannian_gaussian(space):
    known = RiemannianGaussian(space, random_points(space), tensor(0.2))
    law = Gibbs(space, lambda x: space.squared_distance(known.loc, x).unsqueeze(-1), tensor([12.5]))
    assert_same_law(law, known)
    assert_close(law.entropy(), known.entropy())
    draws = law.sample((20_000,))
    squares, exact = space.squared_distance(known.loc, draws), known.mean_squared_distance
    assert_close(law.moment()[0], exact)
    assert z_scores(squares, exact) < Z_LIMIT < z_scores(squares, 1.08 * exact)


def test_other_known_families():
    matrix, eye = 30 * torch.randn(3, 3, dtype=F64), torch.eye(2, dtype=F64)
    assert_same_law(
        Gibbs(SO3, lambda x: x.flatten(-2), -matrix.flatten()), MatrixFisher(matrix, SO3)
    )
    assert_same_law(Gibbs(Sphere(2), outer, -matrix.flatten()), Bingham(matrix))
    heavy = Gibbs(Euclidean(1), lambda x: x.square().log1p(), tensor([1]))
    assert_same_law(heavy, Cauchy(tensor([0]), 1))
    law = Gibbs(
        SPD(2),
        lambda x: x.flatten(-2),
        eye.flatten() / 2,
        log_base_density=lambda x: 2.5 * x.logdet(),
    )
    points, known = law.sample((5,)), Wishart(tensor(5), eye)
    assert_close(law.log_prob(points), known.log_prob(points))
    assert_close(law.entropy(), known.entropy())


def test_quotients():
    surface = Gibbs(HyperbolicSurface(3), lambda x: x[..., :1], tensor([0]))
    assert surface.log_normalizer.item() == pytest.approx(math.log(8 * math.pi), abs=1e-9)
    cylinder = Gibbs(HyperbolicCylinder(2), lambda x: x[..., 2:] ** 2, tensor([1]))
    assert cylinder.log_normalizer.item() == pytest.approx(
        math.log(2 * math.sqrt(math.pi)), abs=1e-9
    )


def test_a_point_counts_the_same_at_every_lift():
    law = Gibbs(Circle(), lambda x: x.square().unsqueeze(-1), tensor([1]))
    assert_close(law.log_prob(tensor(1)), law.log_prob(tensor(1 + 2 * math.pi)))


@pytest.mark.parametrize(("unit", "offset"), [(1.0, 300.0), (1e-7, 1.0), (1e6, 1.0)])
def test_moments_in_any_units(unit, offset):
    known = MultivariateNormal(
        unit * offset * tensor([1, -2]), unit**2 * tensor([[2, 1.3], [1.3, 1]])
    )
    gamma = known.precision_matrix
    law = Gibbs(
        Euclidean(2),
        quadratic,
        torch.cat([-gamma @ known.loc, gamma.flatten() / 2]),
        tolerance=1e-8,
    )
    mean = law.moment(1)[:2]
    assert_close(mean / unit, known.loc / unit)
    assert_close(
        (law.moment(2)[:2, :2] - mean.outer(mean)) / unit**2,
        known.covariance_matrix / unit**2,
        atol=1e-5,
        rtol=0,
    )
    assert law.moment(3).shape == (6, 6, 6)


def test_both_of_two_narrow_modes_are_found():
    def wells(x):
        return torch.cat([((x - 0.3) * (x - 7)).square(), x], -1)

    law = Gibbs(Euclidean(1), wells, tensor([1e6, 0.1]))
    share = 1 / (1 + math.exp(0.67))
    assert law.moment()[1].item() == pytest.approx(0.3 + 6.7 * share, abs=1e-6)
    far = (law.sample((20_000,)) > 3).double()
    assert z_scores(far, share) < Z_LIMIT < z_scores(far, 1.08 * share)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-5])
def test_the_error_estimate_covers_a_crease(tolerance):
    law = Gibbs(
        Sphere(2),
        lambda x: (x @ tensor([[1], [2], [2]]) / 3).abs(),
        tensor([3]),
        tolerance=tolerance,
    )
    exact = math.log(4 * math.pi * -math.expm1(-3) / 3)
    assert abs(law.log_normalizer - exact) < law.log_normalizer_error < tolerance


@pytest.mark.parametrize(
    "xi", [[1, 1, 0], [1, 0.6, 0.8001], [0, 0, 0], [-1, 0, 0], [1, 0, 2]], ids=str
)
def test_parameters_outside_the_cone_are_refused(xi):
    with pytest.raises(ValueError, match=r"parameter\[1\] is .* diverges"):
        Gibbs(H2, su11_momentum, tensor([[1, 0, 0], xi]))
    unchecked = Gibbs(H2, su11_momentum, xi, validate_args=False)
    assert unchecked.log_prob([1, 0, 0]) == -math.inf
    with pytest.raises(ValueError, match="diverges"):
        unchecked.sample()


def test_other_refusals():
    for make, message in [
        (
            lambda: Gibbs(Euclidean(1), lambda x: torch.cat([x**2, x**4], -1), [1, -1e-12]),
            "diverges",
        ),
        (lambda: RadialExponentialFamily(lambda r: -r, [0.8, 0.7]), "diverges"),
        (lambda: Gibbs(Sphere(4), outer, [1.0]), "up to dimension 3: Euclidean"),
        (lambda: Gibbs(Stiefel(3, 2), outer, [1.0]), "up to dimension 3: Euclidean"),
        (lambda: Gibbs(Sphere(2), outer, [1.0]), "momentum_map gave shape"),
        (lambda: Gibbs(Sphere(1), torch.Tensor.float, [1, 1]), "gave float32"),
        (lambda: Gibbs(Euclidean(1), torch.log, [1.0]), "NaN somewhere"),
        (lambda: Gibbs(Sphere(1), torch.sin, [1.0, math.inf]), "must be"),
        (lambda: Gibbs.fit(Euclidean(1), lambda x: x, [[1.0], [2.0]]), "no maximum"),
        (lambda: Gibbs.fit(Sphere(2), rotation_momentum, [[0, 0, 1]] * 3), "no maximum"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


def test_fit_agrees_with_closed_forms():
    weights = torch.rand(200, dtype=F64)
    points = VonMisesFisher(random_unit(2, 1, 3), 40.0).sample((200,)).movedim(0, 2)
    known = VonMisesFisher.fit(points, weights)
    found = Gibbs.fit(Sphere(2), rotation_momentum, points.numpy(), weights).parameter
    assert_close(found, -known.concentration.unsqueeze(-1) * known.loc, atol=0, rtol=1e-6)
    points = HyperbolicVonMisesFisher(random_points(H2), 3.0).sample((200,))
    known = HyperbolicVonMisesFisher.fit(points)
    assert_close(
        Gibbs.fit(H2, su11_momentum, points).parameter,
        known.concentration * known.loc,
        atol=0,
        rtol=1e-6,
    )
    points = 1e-6 * (5 + torch.randn(200, 2, dtype=F64))
    known = MultivariateNormal(points.mean(0), points.T.cov(correction=0))
    assert_close(
        Gibbs.fit(Euclidean(2), quadratic, points).log_prob(points), known.log_prob(points)
    )


def test_fit_is_differentiable():
    points = torch.randn(5, 1, dtype=F64, requires_grad=True)
    found = torch.autograd.grad(Gibbs.fit(Euclidean(1), quadratic, points).parameter[1], points)
    assert_close(found, torch.autograd.grad(0.5 / points.var(correction=0), points))


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_radial_families_against_closed_forms(dim):
    theta = 2 * random_unit(dim)
    gaussian = RadialExponentialFamily(lambda r: (dim - 1) * r.log() - r**2 / 2, theta)
    assert_same_law(gaussian, MultivariateNormal(theta, torch.eye(dim, dtype=F64)))

    def ball(r):
        return torch.where(r < 1.3, (dim - 1) * r.log(), -math.inf)

    law = RadialExponentialFamily(ball, theta)
    exact = theta / 2 * 1.3 * special.iv(dim / 2 + 1, 2.6) / special.iv(dim / 2, 2.6)
    assert_close(law.mean, exact)
    draws = law.sample((40_000,))
    assert z_scores(draws, exact).max() < Z_LIMIT < z_scores(draws, 1.05 * exact).max()
    assert_close(RadialExponentialFamily.fit(ball, exact.unsqueeze(0)).parameter, theta)


def test_a_gibbs_guide_learns_by_the_score_function():
    def model():
        pyro.sample("x", VonMisesFisher(tensor([0.6, 0, 0.8]), 3.0))

    def guide():
        pyro.sample("x", Gibbs(Sphere(2), rotation_momentum, pyro.param("xi", tensor([0, 0, 0]))))

    train(model, guide, 250, particles(Trace_ELBO, 200))
    assert_close(pyro.param("xi"), tensor([-1.8, 0, -2.4]), atol=0.15, rtol=0)


@pytest.mark.parametrize("size", [1e9, 1e20, 1e300, math.nan])
def test_parameters_that_nuts_may_try_raise_nothing(size):
    xi = (size * random_unit(3)).requires_grad_()
    law = Gibbs(Sphere(2), rotation_momentum, xi, validate_args=False)
    assert torch.autograd.grad(law.log_prob([0, 0, 1]), xi)[0].shape == (3,)
    if size == 1e9:
        exact = size + math.log(2 * math.pi / size)
        assert abs(law.log_normalizer - exact) < law.log_normalizer_error < 1e-5
    else:
        assert law.log_normalizer.isnan()


def test_a_learned_statistic_gets_gradients_in_float64():
    network = torch.nn.Linear(3, 1, bias=False)
    with pytest.raises(RuntimeError, match=r"\.double\(\)"):
        Gibbs(Sphere(2), network, [-4.0])
    weight, x = network.double().weight, random_unit(3)
    known = VonMisesFisher(weight[0] / weight.norm(), 4 * weight.norm())
    found = torch.autograd.grad(Gibbs(Sphere(2), network, [-4.0]).log_prob(x), weight)
    assert_close(found, torch.autograd.grad(known.log_prob(x), weight))
