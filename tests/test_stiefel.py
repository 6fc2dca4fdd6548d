import math

import pytest
import torch
from scipy import linalg, special
from torch.autograd.functional import jacobian
from torch.testing import assert_close

from pyro_manifold import Product, SpecialOrthogonal, Sphere, Stiefel, Uniform, frechet_mean
from pyro_manifold.numerics import frame_geodesics

from .truth import F64, Z_LIMIT, random_points, random_unit, z_scores


@pytest.mark.parametrize(("n", "p"), [(2, 2), (5, 3), (1000, 10)])
def test_volume(n, p):
    exact = p * math.log(2) + n * p / 2 * math.log(math.pi) - special.multigammaln(n / 2, p)
    assert Stiefel(n, p).log_volume == pytest.approx(exact, rel=1e-13)


def test_geodesics_are_those_of_the_rotations_that_carry_them():
    space, rotation = Stiefel(7, 2), random_points(SpecialOrthogonal(7))
    skew = torch.randn(7, 7, dtype=F64).tril(-1) * (torch.arange(7) < 2) / 2
    x, skew = rotation[:, :2], skew - skew.T
    v, y = rotation @ skew[:, :2], rotation @ torch.tensor(linalg.expm(skew.numpy()))[:, :2]
    assert_close(space.exp(x, v), y, atol=1e-14, rtol=0)
    assert_close(space.log(x, y), v, atol=1e-12, rtol=0)
    assert_close(space.squared_distance(x, y), skew.square().sum() / 2)
    at = space.to_normal(x, y)
    slope = jacobian(lambda c: space.to_coordinates(y, space.from_normal(x, c)), at)
    assert_close(space.log_volume_density(x, y), slope.slogdet()[1])


@pytest.mark.parametrize("p", [3, 4])
def test_frames_that_determine_a_rotation_have_its_distance(p):
    x, y = random_points(SpecialOrthogonal(4), 2, 30)
    assert_close(
        Stiefel(4, p).distance(x[..., :p], y[..., :p]), SpecialOrthogonal(4).distance(x, y)
    )


@pytest.mark.parametrize("space", [Stiefel(4, 2), Stiefel(12, 5), Stiefel(300, 3)], ids=str)
def test_log_reaches_distant_and_opposite_frames(space):
    x, y = random_points(space, 2, 100)
    y[0], y[1] = -x[0], x[1].flip(-1)
    assert_close(space.exp(x, space.log(x, y)), y, atol=1e-11, rtol=0)
    leaves = [each[:3].clone().requires_grad_() for each in (x, y)]
    slopes = torch.autograd.grad(space.distance(*leaves).sum(), leaves)
    assert all(slope.isfinite().all() for slope in slopes)


def test_log_raises_where_it_finds_no_geodesic(monkeypatch):
    with pytest.raises(ValueError, match=r"y\[1\] have determinants of opposite sign"):
        Stiefel(3, 3).log(torch.eye(3), torch.stack([torch.eye(3), -torch.eye(3)]))
    x, y = random_points(Stiefel(6, 3), 2)
    monkeypatch.setattr(frame_geodesics, "_MAX_STEPS", 3)
    with pytest.raises(RuntimeError, match=r"y\[1\] was not found in 3 steps"):
        Stiefel(6, 3).log(x, torch.stack([x, y]))


def test_uniform_square_frames_fill_both_components():
    signs = torch.linalg.det(Uniform(Stiefel(3, 3), F64).sample((4000,)))
    assert z_scores(signs, 0) < Z_LIMIT < z_scores(signs, 0.15)


def test_frechet_mean():
    space = Product(Stiefel(5, 2), Sphere(1))
    centre, ways = random_points(space), 0.5 * random_unit(4, space.dim)
    points = space.from_normal(centre, torch.cat([ways, -ways]))
    assert_close(frechet_mean(space, points), centre, atol=1e-7, rtol=0)
