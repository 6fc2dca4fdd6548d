"""The Fréchet mean, and the Gaussian's fit that builds on it."""

import math

import pytest
import torch
from scipy import linalg
from torch.testing import assert_close

from pyro_manifold import (
    HPD,
    SPD,
    Circle,
    Euclidean,
    Grassmann,
    HeatKernel,
    Hyperbolic,
    MatrixFisher,
    Product,
    RiemannianGaussian,
    SpecialOrthogonal,
    Sphere,
    Torus,
    Uniform,
    frechet_mean,
)

from .cases import both_dtypes
from .test_geometry import MANIFOLDS, every_manifold
from .truth import F64, as_dtype, embedded, random_points, tensor

symmetric_spaces = pytest.mark.parametrize(
    "manifold", [each for each in MANIFOLDS if hasattr(each, "roots")], ids=str
)


def cloud(manifold, *shape, scale=0.25):
    if hasattr(manifold, "cover"):
        return HeatKernel(manifold, random_points(manifold), scale**2 / 2).sample(shape)
    if not hasattr(manifold, "roots"):
        return MatrixFisher.from_mode(random_points(manifold), scale**-2).sample(shape)
    return RiemannianGaussian(manifold, random_points(manifold), scale).sample(shape)


@every_manifold
def test_the_mean_of_two_points_lies_on_their_geodesic(manifold):
    x, y = points = cloud(manifold, 2)
    exact = manifold.exp(x, manifold.log(x, y) / 4)
    assert manifold.distance(frechet_mean(manifold, points, [3e-30, 1e-30]), exact) < 1e-8
    assert manifold.distance(frechet_mean(manifold, points[:1]), x) < 1e-12


def test_the_geometric_mean_of_two_matrices():
    a, b = points = random_points(SPD(4), 2)
    assert_close(
        frechet_mean(SPD(4), points), a @ tensor(linalg.sqrtm(torch.linalg.solve(a, b).numpy()))
    )


@every_manifold
def test_batches_weights_and_repeats(manifold):
    points, counts = (
        cloud(manifold, 3, 1, 6),
        torch.tensor([[1, 0, 2, 3, 1, 1], [2, 2, 0, 0, 1, 5]]),
    )
    means = frechet_mean(manifold, points, counts)
    assert means.shape == (3, 2, *manifold.event_shape)
    for i, j in [(0, 0), (2, 1)]:
        repeated = points[i, 0].repeat_interleave(counts[j], 0)
        assert manifold.distance(means[i, j], frechet_mean(manifold, repeated.numpy())) < 1e-7
        assert manifold.log(means[i, j], repeated).mean(0).abs().max() < 1e-7


@pytest.mark.parametrize(
    "manifold",
    [
        Circle(),
        Sphere(2),
        Hyperbolic(2),
        SPD(2),
        HPD(2),
        SpecialOrthogonal(3),
        Grassmann(4, 2),
        Product(Torus(2), SPD(1)),
    ],
    ids=str,
)
def test_derivatives_of_the_fit(manifold):
    def fit(points, weights):
        law = RiemannianGaussian.fit(manifold, points, weights)
        return embedded(manifold, law.loc).sin().sum() + law.scale

    leaves = cloud(manifold, 4).requires_grad_(), tensor([1, 2, 3, 4]).requires_grad_()
    options = {"eps": 1e-5, "atol": 1e-5, "rtol": 1e-4, "fast_mode": True}
    assert torch.autograd.gradcheck(fit, leaves, **options)
    assert torch.autograd.gradgradcheck(fit, leaves, **options)


def test_the_mean_of_angles_is_the_global_one():
    angles, weights = Uniform(Circle(), F64).sample((200, 9)), torch.rand(200, 9, dtype=F64)

    def cost(centre):
        return (weights * ((angles - centre + math.pi) % (2 * math.pi) - math.pi) ** 2).sum(-1)

    searched = cost(torch.linspace(-math.pi, math.pi, 2000, dtype=F64).view(-1, 1, 1)).amin(0)
    assert (cost(frechet_mean(Circle(), angles, weights).unsqueeze(-1)) <= searched + 1e-12).all()


@pytest.mark.parametrize(
    ("manifold", "scale"),
    [
        (SPD(3), 2.5),
        (SPD(10), 1.2),
        (Hyperbolic(2), 3.0),
        (Hyperbolic(20), 1.0),
        (Sphere(2), 50.0),
        (SpecialOrthogonal(4), 50.0),
        (Grassmann(5, 2), 50.0),
    ],
    ids=str,
)
@pytest.mark.parametrize("count", [2, 5, 300])
def test_widely_spread_data_converges(manifold, scale, count):
    points = cloud(manifold, 4, count, scale=scale)
    mean = frechet_mean(manifold, points).unsqueeze(1)
    assert manifold.to_normal(mean, points).mean(1).norm(dim=-1).max() < 1e-4


def test_special_data():
    poles = tensor([[0, 0, 1], [0, 0, -1]])
    assert frechet_mean(Sphere(2), poles)[2].abs() < 1e-8
    far = Hyperbolic(2).project(tensor([0, 3e6, 4e6]))
    points = Hyperbolic(2).from_normal(far, tensor([[1, 0], [-1, 0], [0, 2], [0, -2]]))
    assert Hyperbolic(2).distance(frechet_mean(Hyperbolic(2), points), far) < 1e-6
    for units, offset in [(1e-30, 0), (1e30, 0), (1, 1e12)]:
        points = units * torch.randn(50, 2, dtype=F64) + offset
        law = RiemannianGaussian.fit(Euclidean(2), points)
        assert_close(law.loc, points.mean(0), atol=0, rtol=1e-12)
        assert_close(
            law.scale, (points - offset).var(0, correction=0).mean().sqrt(), atol=0, rtol=1e-7
        )


def test_a_spent_bound_raises():
    points = torch.stack([torch.eye(3, dtype=F64).expand(9, 3, 3), random_points(SPD(3), 9)])
    with pytest.raises(RuntimeError, match=r"mean of points\[1\] did not converge in 1 steps"):
        frechet_mean(SPD(3), points, max_steps=1)


@symmetric_spaces
@both_dtypes
def test_fit_recovers_the_law_and_matches_its_moment(manifold, dtype):
    truth = RiemannianGaussian(manifold, as_dtype(random_points(manifold), dtype), 0.3)
    points = truth.sample((2000,))
    with torch.inference_mode():
        law = RiemannianGaussian.fit(manifold, points)
    assert (law.loc.dtype, law.scale.dtype) == (points.dtype, dtype)
    assert manifold.distance(law.loc, truth.loc) < 0.03 * manifold.dim**0.5
    assert law.scale.item() == pytest.approx(0.3, rel=0.07 / manifold.dim**0.5)
    assert_close(law.mean_squared_distance, manifold.squared_distance(law.loc, points).mean())


@symmetric_spaces
def test_identical_points_have_a_mean_but_no_fit(manifold):
    points = random_points(manifold, 2)[[0, 0, 0, 1]]
    assert manifold.distance(frechet_mean(manifold, points[:3]), points[0]) < 1e-12
    with pytest.raises(ValueError, match="identical"):
        RiemannianGaussian.fit(manifold, points, [1, 1, 1, 0])


def test_evenly_spread_points_give_a_wide_law():
    law = RiemannianGaussian.fit(Circle(), torch.arange(500, dtype=F64) * (2 * math.pi / 500))
    assert 100 < law.scale < math.inf
