import math
from functools import partial

import numpy as np
import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro.infer import Trace_ELBO, autoguide
from torch.distributions import biject_to
from torch.testing import assert_close

from pyro_manifold import (
    Circle,
    Euclidean,
    Grassmann,
    HeatKernel,
    Hyperbolic,
    HyperbolicCylinder,
    HyperbolicSurface,
    Product,
    Quotient,
    Sphere,
    Torus,
    Uniform,
    from_half_space,
)
from pyro_manifold.numerics.heat_profile import HeatProfile
from pyro_manifold.numerics.surface_modes import modes_from, surface_modes
from pyro_manifold.numerics.wrapping import TRUNCATION, reach

from .cases import BOLZA, H2, sparing
from .grids import KLEIN, grid, polygon
from .orbits import cosh_distances, invariants, orbit
from .test_heat_kernel import heat_residual
from .test_nuts import assert_mean, run
from .test_svi import train
from .truth import F64, Z_LIMIT, random_points, tensor, z_scores

# By Strohmaier and Uski.
BOLZA_SPECTRUM = np.repeat(
    [
        0,
        3.8388872588,
        5.3536013412,
        8.2495548152,
        14.7262167878,
        15.0489161333,
        18.6588196273,
        20.5198597341,
        23.0785584814,
        28.0796057377,
        30.8330427379,
    ],
    [1, 3, 4, 2, 4, 3, 3, 4, 1, 3, 4],
)
ORIGIN, PLANE = tensor([1, 0, 0]), HeatProfile(2, -1)


def spread_over(surface, count):
    """Uniform points, with the centre and a corner, which are the farthest apart."""
    sinh, angle = math.sinh(surface.group.radius - 1e-9), math.pi / (4 * surface.genus)
    corner = H2.project(tensor([0, sinh * math.cos(angle), sinh * math.sin(angle)]))
    return torch.cat([torch.stack([ORIGIN, corner]), Uniform(surface, F64).sample((count,))])


def plain_terms(points, images, time):
    squares = cosh_distances(points, images).clamp(min=1).acosh().square()
    return squares.sqrt(), PLANE.of_square(squares, tensor(time))


@pytest.mark.parametrize("time", [0.6, 1.0, 2.5, 100.0])
def test_the_bolza_heat_trace(time):
    points, volumes = grid(BOLZA)
    trace = HeatKernel(BOLZA, points, time).log_prob(points).exp() @ volumes
    assert trace.item() == pytest.approx(np.exp(-BOLZA_SPECTRUM * time).sum(), abs=1e-8)


def test_the_bolza_eigenvalues():
    eigenvalues = surface_modes(BOLZA.group, torch.device("cpu")).eigenvalues.numpy()
    assert eigenvalues[:10] == pytest.approx(BOLZA_SPECTRUM[:10], abs=1e-8)
    assert eigenvalues[:32] == pytest.approx(BOLZA_SPECTRUM, abs=1e-5)


@pytest.mark.parametrize("time", [1e-6, 0.02, 0.2499, 0.25, 0.5, 1.0])
def test_bolza_densities_against_a_plain_sum(time):
    images, points = orbit(2, 0.5 + 0.3j, 14.0), spread_over(BOLZA, 4)
    exact = plain_terms(points, images, time)[1].logsumexp(-1)
    scores = HeatKernel(BOLZA, images[0], time).log_prob(points)
    assert_close(scores, exact, atol=1e-8, rtol=1e-13)
    lifted = HeatKernel(BOLZA, points, time).log_prob(images[200])
    assert_close(lifted, exact, atol=1e-8, rtol=1e-10)


@pytest.mark.parametrize(
    ("genus", "error"), sparing([(2, 1e-9), (3, 1e-7), (5, 1e-5), (10, 2e-3)], 0, 1, 2)
)
def test_modes_take_over_from_images_within_their_stated_error(genus, error):
    surface = HyperbolicSurface(genus)
    points, switch = spread_over(surface, 30), modes_from(surface.group)
    law = HeatKernel(surface, points[:3, None, None], tensor([[switch * (1 - 1e-14)], [switch]]))
    assert law.log_prob(points).diff(dim=1).abs().max() < error


@pytest.mark.parametrize("time", [0.2, 0.4, 0.7])
def test_the_images_left_out_are_within_the_bound(time):
    distances, terms = plain_terms(spread_over(BOLZA, 4), orbit(2, 0.5 + 0.3j, 14.0), time)
    for own, shares in zip(distances, terms.softmax(-1), strict=True):
        last = reach(PLANE, BOLZA.group.growth, own.min().item(), time)
        assert shares[own > last].sum() < TRUNCATION < shares[own > 0.6 * last].sum()


@pytest.mark.parametrize("time", [1e-4, 0.3, 20.0, 1e3])
@pytest.mark.parametrize("length", [0.05, 3.0])
def test_the_cylinder_against_scalings_of_the_half_plane(length, time):
    x, y = tensor([[0.4, 1.3], [-7.0, 0.2]])
    scales = (length * torch.arange(-int(90 / length), int(90 / length), dtype=F64)).exp()
    chords = (x - scales[:, None] * y).square().sum(-1) / (x[1] * y[1] * scales)
    distances, space = 2 * (chords.sqrt() / 2).asinh(), HyperbolicCylinder(length)
    x, y = from_half_space(x), from_half_space(y)
    assert_close(space.distance(x, y), distances.min())
    exact = PLANE.of_square(distances.square(), tensor(time)).logsumexp(0)
    assert_close(HeatKernel(space, x, time).log_prob(y), exact, atol=1e-9, rtol=1e-12)


@pytest.mark.parametrize(
    ("manifold", "time"), [(BOLZA, 0.1), (BOLZA, 0.4), (HyperbolicCylinder(1.5), 2.0), (KLEIN, 0.3)]
)
def test_the_heat_equation(manifold, time):
    loc, point = random_points(manifold, 2)
    rate, laplacian = heat_residual(partial(HeatKernel, manifold, loc), manifold, point, time)
    assert rate == pytest.approx(laplacian, abs=1e-7)


@pytest.mark.parametrize("genus", [2, 3])
def test_the_semigroup_law_across_both_methods(genus):
    surface, (points, volumes) = HyperbolicSurface(genus), polygon(genus, 32)
    x, y = random_points(surface, 2)
    steps = HeatKernel(surface, x, 0.2).log_prob(points) + HeatKernel(surface, y, 1.3).log_prob(
        points
    )
    assert_close(
        (steps.exp() @ volumes).log(), HeatKernel(surface, x, 1.5).log_prob(y), atol=1e-8, rtol=0
    )


def test_late_draws_and_their_derivatives():
    points, volumes = grid(BOLZA)

    def derivatives(step, mean):
        loc = H2.project(tensor([0, 0.6, 0.5]) + step[..., None] * tensor([0, -1.5, 2]))
        value = mean(HeatKernel(BOLZA, loc, 0.6 + 0.8 * step))
        (slope,) = torch.autograd.grad(value.sum(), step, create_graph=True)
        return torch.stack([value, slope, *torch.autograd.grad(slope.sum(), step)], -1)

    steps, heights = torch.zeros(50, dtype=F64, requires_grad=True), invariants(BOLZA, points)[:, 0]
    exact = derivatives(steps[0], lambda law: law.log_prob(points).exp() @ (volumes * heights))
    second = derivatives(steps, lambda law: invariants(BOLZA, law.rsample((4,)))[..., 0].mean(0))
    assert z_scores(second, exact).max() < Z_LIMIT < z_scores(second, 2 * exact)[2]
    loc = H2.project(tensor([0, 0.6, 0.5]) + steps[:, None] * tensor([0, -1.5, 2]))
    values = invariants(BOLZA, HeatKernel(BOLZA, loc, 0.6 + 0.8 * steps).rsample((600,)))[
        ..., 0
    ].mean(0)
    first = torch.stack([values, *torch.autograd.grad(values.sum(), steps)], -1)
    assert z_scores(first, exact[:2]).max() < Z_LIMIT < z_scores(first, 1.08 * exact[:2]).min()


def test_very_late_draws_are_uniform_and_have_no_gradient():
    loc = ORIGIN.clone().requires_grad_()
    (points, volumes), values = (
        grid(BOLZA),
        invariants(BOLZA, HeatKernel(BOLZA, loc, 1e3).rsample((8000,))),
    )
    exact = volumes @ invariants(BOLZA, points) / volumes.sum()
    assert z_scores(values, exact).max() < Z_LIMIT < z_scores(values, 1.15 * exact).min()
    assert torch.autograd.grad(values.mean(), loc)[0].abs().max() < 1e-12


@given(index=st.integers(0, 3000), seed=st.integers(0, 2**31))
def test_every_lift_is_the_same_point(index, seed):
    torch.manual_seed(seed)
    images, x = orbit(2, 0.5 + 0.3j, 14.0)[:3001], random_points(BOLZA)
    assert_close(BOLZA.project(images[index]), images[0], atol=1e-7, rtol=0)
    assert_close(BOLZA.distance(x, images[index]), cosh_distances(x, images).min().acosh())


@pytest.mark.parametrize("genus", [2, 3, 7, 32])
def test_surfaces_of_any_genus(genus):
    surface = HyperbolicSurface(genus)
    points = spread_over(surface, 3)
    assert surface.log_volume == pytest.approx(polygon(genus, 60)[1].sum().log().item())
    assert surface.distance(points[0], points[1]).item() == pytest.approx(surface.group.radius)
    assert_close(surface.project(points), points)
    law = HeatKernel(surface, points[2], 0.01)
    assert law.log_prob(law.sample((5,))).min() > -10


@pytest.mark.parametrize("genus", [2, 3])
def test_other_generators_give_the_same_surface(genus):
    surface = HyperbolicSurface(genus)
    faces = surface.group.faces[: 2 * genus]
    own = Quotient(H2, torch.cat([faces[:1] @ faces[1:2], faces[1:]]))
    assert own.log_volume == pytest.approx(surface.log_volume)
    assert own.injectivity_radius == pytest.approx(surface.injectivity_radius)
    x, y = random_points(H2, 2, 5)
    times = tensor([[0.1], [2.0]])
    assert_close(HeatKernel(own, x, times).log_prob(y), HeatKernel(surface, x, times).log_prob(y))


@pytest.mark.parametrize("unit", [1e-7, 1.0, 1e5])
@pytest.mark.parametrize(
    "basis",
    [[[1]], [[2], [3]], [[1, 0], [0, 1]], [[7, 3], [2, 1]], [[1, 1, 0], [0, 1, 1], [1, 1, 1]]],
    ids=str,
)
def test_a_lattice_gives_the_torus(basis, unit):
    torus = Torus(len(basis[0]))
    own = Quotient(Euclidean(torus.dim), 2 * math.pi * unit * np.array(basis))
    (x, y), times = 30 * torch.randn(2, 2, torus.dim, dtype=F64), tensor([[1e-3], [1.0], [1e3]])
    assert own.log_volume == pytest.approx(torus.log_volume + torus.dim * math.log(unit))
    assert_close(own.project(unit * x) / unit, torus.project(x))
    scores = HeatKernel(own, unit * x, unit**2 * times).log_prob(unit * y)
    assert_close(scores + torus.dim * math.log(unit), HeatKernel(torus, x, times).log_prob(y))


def test_the_antipodal_map_gives_projective_space():
    own, lines = Quotient(Sphere(2), -np.eye(3)[None]), Grassmann(3, 1)
    (x, y), times = Uniform(own, F64).sample((2, 6)), tensor([[1e-3], [0.4]])
    assert (own.log_volume, own.injectivity_radius) == pytest.approx(
        (lines.log_volume, math.pi / 2)
    )
    assert_close(own.distance(x, -y), lines.distance(x[..., None], y[..., None]))
    exact = HeatKernel(lines, x[..., None], times).log_prob(y[..., None])
    assert_close(HeatKernel(own, x, times).log_prob(y), exact)
    assert_close(
        exact[1], HeatKernel(Sphere(2), x, 0.4).log_prob(torch.stack([y, -y])).logsumexp(0)
    )


def test_moebius_maps_give_cylinders_and_pants():
    own, cylinder = Quotient(H2, [[[math.exp(1.5), 0], [0, 1]]]), HyperbolicCylinder(1.5)
    x, y = random_points(H2, 2, 5)
    assert_close(HeatKernel(own, x, 3.0).log_prob(y), HeatKernel(cylinder, x, 3.0).log_prob(y))
    pants = Quotient(H2, [[[9, 0], [0, 1]], [[5, 4], [4, 5]]])
    assert (pants.log_volume, pants.injectivity_radius) == (math.inf, pytest.approx(0.9, abs=0.2))
    points, volumes = grid(H2)  # the mass of one kernel under another is a kernel too
    steps = HeatKernel(H2, ORIGIN, 0.1).log_prob(points) + HeatKernel(pants, y[0], 0.3).log_prob(
        points
    )
    assert_close((steps.exp() @ volumes).log(), HeatKernel(pants, ORIGIN, 0.4).log_prob(y[0]))


@pytest.mark.parametrize(
    ("cover", "generators", "message"),
    [
        (Hyperbolic(3), np.eye(4)[None], "Quotient supports"),
        (H2, np.ones((2, 4)), "must be a stack"),
        (H2, BOLZA.group.faces.float(), r"generators\[0\] is not an isometry"),
        (H2, [[[1, 1], [0, 1]]], "cusp"),
        (H2, [[[0, -2], [0.5, 0]]], "fixed point"),
        (Sphere(2), [np.diag([-1, -1, 1])], "fixed point"),
        (Euclidean(1), [[1], [math.sqrt(2)]], "not discrete"),
        (Euclidean(2), [[0, 0]], "trivial"),
        (Euclidean(2), [[math.nan, 0]], "not an isometry"),
    ],
)
def test_bad_groups_are_refused(cover, generators, message):
    with pytest.raises(ValueError, match=message):
        Quotient(cover, generators)


def test_limits_are_refused():
    for make, message in [
        (lambda: HyperbolicSurface(1), "genus from 2"),
        (lambda: HyperbolicCylinder(0), "length from"),
        (lambda: Uniform(HyperbolicCylinder(1)), "finite volume"),
        (lambda: HeatKernel(HyperbolicSurface(11), ORIGIN, 5.0).log_prob(ORIGIN), "up to genus 10"),
        (
            lambda: HeatKernel(HyperbolicSurface(30), ORIGIN, 1.3).log_prob(
                spread_over(HyperbolicSurface(30), 0)
            ),
            "images",
        ),
        (lambda: HeatKernel(KLEIN, [1e20, 0], 1.0), "rounding has lost its place"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


def test_a_product_with_a_surface_is_uniform():
    space = Product(Circle(), BOLZA)
    law = Uniform(space)
    assert law.log_prob(law.sample((3,))).tolist() == pytest.approx([-math.log(8 * math.pi**2)] * 3)


def test_the_weights_of_the_lifts_add_up_to_one():
    cover, lifts = biject_to(BOLZA.constraint), orbit(2, 0.5 + 0.3j, 8.0)
    assert_close(cover(lifts[:100, 1:]), lifts[0].expand(100, 3))
    # Area on the hyperboloid is dx₁ dx₂ / x₀.
    shares = cover.log_abs_det_jacobian(lifts[:, 1:], lifts[0]) + lifts[:, 0].log()
    assert shares.logsumexp(0).abs() < 1e-10


def observed(manifold, datum, time):
    def model():
        loc = pyro.sample("loc", Uniform(manifold, F64))
        pyro.sample("x", HeatKernel(manifold, loc, time), obs=datum)

    return model


@pytest.mark.parametrize(
    ("manifold", "time"), sparing([(KLEIN, 0.05), (BOLZA, 0.02), (BOLZA, 0.3)])
)
def test_nuts_finds_a_posterior_on_a_corner(manifold, time):
    corner, (points, volumes) = (
        spread_over(BOLZA, 0)[1] if manifold == BOLZA else tensor([1, 1.5]),
        grid(manifold),
    )
    masses = HeatKernel(manifold, corner, time).log_prob(points).exp() * volumes
    exact = masses @ manifold.squared_distance(corner, points)
    squares = manifold.squared_distance(corner, run(observed(manifold, corner, time), 300)["loc"])
    assert_mean(squares, exact, 2 * exact)


def test_a_learned_point_reaches_a_corner():
    corner = spread_over(BOLZA, 0)[1]
    model = observed(BOLZA, corner, 0.2)
    guide = autoguide.AutoDelta(model)
    train(model, guide, 150, Trace_ELBO())
    assert BOLZA.distance(guide.median()["loc"], corner) < 0.05
