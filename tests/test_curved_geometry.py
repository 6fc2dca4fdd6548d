"""Hard inputs and converters of hyperbolic space, rotations, subspaces and products."""

import math

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from scipy.spatial.transform import Rotation
from torch.autograd.functional import jacobian
from torch.testing import assert_close

import pyro_manifold as pm
from pyro_manifold import SPD, Circle, Grassmann, Hyperbolic, Product, SpecialOrthogonal, Uniform

from .cases import both_dtypes
from .truth import F64, Z_LIMIT, random_points, random_unit, tensor, unit, z_scores

H2, SO3 = Hyperbolic(2), SpecialOrthogonal(3)


@pytest.mark.parametrize(("dtype", "near"), [(torch.float32, 10), (F64, 20)])
@pytest.mark.parametrize("direction", [unit(1, 0), unit(-3, 4), unit(1, 2, -3, 5)], ids=str)
def test_far_points_on_one_ray(dtype, near, direction):
    space = Hyperbolic(len(direction))
    x, y = (
        torch.cat([r.cosh(), r.sinh() * direction]).to(dtype) for r in tensor([[near], [near + 1]])
    )
    assert space.constraint.check(x)
    assert space.distance(x, y).item() == pytest.approx(1, abs=1e-5)
    assert_close(space.to_normal(x, y), direction.to(dtype), atol=2e-3, rtol=0)
    assert space.distance(space.exp(x, space.log(x, y)), y) < 1e-2


@both_dtypes
def test_a_huge_vector_projects_onto_the_hyperboloid(dtype):
    x = Hyperbolic(4).project(1e6 * torch.randn(100, 5, dtype=dtype))
    assert pm.HyperbolicVonMisesFisher(x, 1.0).log_prob(x).isfinite().all()
    with pytest.raises(ValueError, match=r"loc is 2 away from Hyperbolic\(2\)"):
        pm.HyperbolicVonMisesFisher([-1.0, 0.0, 0.0], 1.0)


def test_hyperbolic_geometry_against_the_minkowski_formulas():
    space = Hyperbolic(3)
    x, y = (t.requires_grad_() for t in (random_points(space, 5, 1), random_points(space, 4)))
    v = space.from_coordinates(x, torch.randn(3, dtype=F64))

    def minkowski(a, b):
        return (a * b * tensor([-1, 1, 1, 1])).sum(-1, keepdim=True)

    cosh = -minkowski(space.project(x), space.project(y))
    assert_close(space.transport(x, y, v), v + minkowski(y, v) / (1 + cosh) * (x + y))
    for ours, exact in [
        (space.distance(x, y), cosh.acosh()),
        (space.squared_distance(x, y), cosh.acosh() ** 2),
    ]:
        assert_close(ours, exact.squeeze(-1))
        assert_close(
            *(torch.autograd.grad(d.sin().sum(), (x, y), retain_graph=True) for d in (ours, exact))
        )


@both_dtypes
@pytest.mark.parametrize("shapes", [((3000,), (3000,)), ((60, 1), (50,)), ((), (3000,))], ids=str)
def test_many_hyperbolic_distances(dtype, shapes):
    """Large batches try the naive formula first. Here some pairs are close, and some far out."""
    centre = H2.project(tensor([0, 30, 40]))
    x, y = (
        H2.from_normal(centre, torch.randn(*shape, 2) * 10 ** (4 * torch.rand(*shape, 1) - 3.2))
        .to(dtype)
        .requires_grad_()
        for shape in shapes
    )
    distance = H2.distance(x, y)
    pairs = torch.cat(torch.broadcast_tensors(x[..., 1:], y[..., 1:]), -1).view(-1, 4).tolist()
    with mpmath.workdps(50):
        exact = [
            float(
                mpmath.acosh(
                    mpmath.norm([1, a, b]) * mpmath.norm([1, c, d]) - mpmath.fdot([a, b], [c, d])
                )
            )
            for a, b, c, d in pairs
        ]
    exact = tensor(exact).view(distance.shape)
    # The second term is how far float64 rounding moves the point that is nearer the origin.
    limit = 40 * torch.finfo(dtype).eps * exact + 1e-15 * x[..., 0].minimum(y[..., 0])
    assert ((distance - exact).abs() < limit).all()
    if dtype == F64:
        sides = distance, H2.to_normal(x, y).norm(dim=-1)
        assert_close(*(torch.autograd.grad(side.sum(), (x, y)) for side in sides))


@given(seed=st.integers(0, 2**31), dim=st.integers(1, 4))
def test_the_ball_and_the_half_space_are_isometric(seed, dim):
    torch.manual_seed(seed)
    space = Hyperbolic(dim)
    points = space.project(30 * random_points(space, 2))
    cosh = space.distance(*points).cosh()
    p, q = ball = pm.to_poincare_ball(points.numpy())
    assert_close(1 + 2 * (p - q).square().sum() / (1 - p @ p) / (1 - q @ q), cosh)
    assert_close(pm.from_poincare_ball(ball), points)
    p, q = half = pm.to_half_space(points)
    assert_close(1 + (p - q).square().sum() / (2 * p[-1] * q[-1]), cosh)
    assert_close(pm.from_half_space(half), points)


@both_dtypes
def test_the_log_of_a_half_turn(dtype):
    turn = torch.tensor([[-1, 0, 0], [0, 0, 1], [0, 1, 0]], dtype=dtype)
    eye = torch.eye(3, dtype=dtype)
    v = SO3.log(eye, turn)
    axis = torch.stack([v[2, 1], v[0, 2], v[1, 0]]) / math.pi
    assert_close(axis * axis[1].sign(), unit(0, 1, 1).to(dtype))
    assert_close(SO3.exp(eye, v), turn)


@pytest.mark.parametrize("n", [2, 3, 4, 5, 8])
@given(
    seed=st.integers(0, 2**31),
    angles=st.lists(
        st.sampled_from([0, 1e-9, 1, math.pi - 1e-7, math.pi - 1e-13, math.pi]),
        min_size=4,
        max_size=4,
    ),
)
def test_rotations_by_special_angles(n, seed, angles):
    space, angles = SpecialOrthogonal(n), angles[: n // 2]
    planes = [[[math.cos(a), -math.sin(a)], [math.sin(a), math.cos(a)]] for a in angles]
    basis = stats.ortho_group.rvs(n, random_state=seed) if seed % 2 else np.eye(n)
    eye, y = (
        torch.eye(n, dtype=F64),
        tensor(basis @ linalg.block_diag(*planes, np.eye(n % 2)) @ basis.T),
    )
    assert space.distance(eye, y).item() == pytest.approx(math.hypot(*angles), abs=1e-12)
    assert_close(tensor(linalg.expm(space.log(eye, y).numpy())), y, atol=1e-11, rtol=0)
    slope = jacobian(lambda y: space.squared_distance(eye, y), y)
    assert_close(
        slope, -space.log(y, eye) if math.pi - max(angles) > 1e-9 else slope, atol=1e-5, rtol=0
    )
    assert slope.norm().item() == pytest.approx(math.sqrt(2) * math.hypot(*angles), abs=1e-5)


def test_uniform_rotations():
    angles = SO3.distance(torch.eye(3), Uniform(SO3).sample((100_000,))).double()
    exact = math.pi / 2 + 2 / math.pi
    assert z_scores(angles, exact) < Z_LIMIT < z_scores(angles, 1.01 * exact)
    for n in (2, 4, 5):
        squares = (
            Uniform(SpecialOrthogonal(n), F64).sample((20_000,)).diagonal(0, 1, 2).sum(-1) ** 2
        )
        assert z_scores(squares, 1 + (n == 2)) < Z_LIMIT < z_scores(squares, 1.1 + (n == 2))


def test_the_nearest_rotation():
    matrices = torch.randn(20, 3, 3, dtype=F64)
    exact = [
        Rotation.align_vectors(matrix.T.numpy(), np.eye(3))[0].as_matrix() for matrix in matrices
    ]
    assert_close(SO3.project(1e-20 * matrices), tensor(np.array(exact)))
    for matrix in (torch.eye(3, dtype=F64), matrices[0], -matrices[0]):
        leaf = matrix.clone().requires_grad_()
        assert torch.autograd.gradcheck(SO3.project, leaf)
        assert torch.autograd.gradgradcheck(SO3.project, leaf)


@pytest.mark.parametrize("space", [SO3, SpecialOrthogonal(4), Grassmann(5, 2)], ids=str)
def test_frames_typed_to_three_digits_score_like_their_projections(space):
    law = pm.RiemannianGaussian(space, random_points(space), 0.1)
    typed = law.sample((50,)).round(decimals=3)
    assert_close(law.log_prob(typed), law.log_prob(space.project(typed)), atol=1e-9, rtol=0)


def test_a_reflection_is_refused():
    with pytest.raises(ValueError, match=r"value is 2 away.*determinant \+1"):
        Uniform(SO3).log_prob(-torch.eye(3))


def test_quaternions_against_scipy():
    quaternions = torch.cat([random_unit(50, 4), torch.eye(4, dtype=F64)])
    exact = Rotation.from_quat(quaternions.numpy())
    matrices = pm.from_quaternion(quaternions.round(decimals=12), scalar_first=False)
    assert_close(matrices, tensor(exact.as_matrix()))
    assert_close(pm.from_quaternion(quaternions.roll(1, -1)), matrices)
    assert_close(pm.from_quaternion(pm.to_quaternion(matrices)), matrices)
    assert (pm.to_quaternion(matrices, scalar_first=False)[:, 3] >= 0).all()
    assert_close(SO3.to_normal(torch.eye(3), matrices[:50]), tensor(exact[:50].as_rotvec()))


@pytest.mark.parametrize(("n", "p"), [(2, 1), (5, 2), (5, 3), (6, 3)])
def test_subspaces_do_not_depend_on_their_bases(n, p):
    space = Grassmann(n, p)
    x, y = random_points(space, 2)
    turn = torch.linalg.qr(torch.randn(p, p, dtype=F64))[0] * tensor([-1] + [1] * (p - 1))
    exact = np.linalg.norm(linalg.subspace_angles(x.numpy(), y.numpy()))
    assert space.distance(x @ turn, y).item() == pytest.approx(exact, abs=1e-7)
    assert_close(space.log(x, y @ turn), space.log(x, y))
    assert space.distance(pm.from_projector(pm.to_projector(x @ turn), p), x) < 1e-14
    first, last = torch.eye(n, dtype=F64)[:, :p], torch.eye(n, dtype=F64)[:, -p:]
    assert space.distance(first, last).item() == pytest.approx(
        math.pi / 2 * space.rank**0.5, abs=1e-14
    )
    assert space.distance(space.exp(first, space.log(first, last)), last) < 1e-13
    assert jacobian(lambda y: space.squared_distance(first, y), last).isfinite().all()


def test_products_split_and_join():
    space = Product(Circle(), Product(SPD(2), H2))
    inner = space.factors[1].join(torch.eye(2), random_points(H2, 3))
    point = space.join(np.array([[0.5], [1.0]]), inner)
    assert (space.dim, point.shape, point.dtype) == (6, (2, 3, 8), F64)
    assert_close(space.split(point)[1], inner.expand(2, 3, 7))
    point[1, 2, 1] = -1
    with pytest.raises(ValueError, match=r"loc\[1, 2\] has a part 1 .* not positive definite"):
        pm.RiemannianGaussian(space, point, 1.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: pm.from_poincare_ball([[0, 0.5], [0.8, 0.6001]]),
            r"points\[1\] must be finite and shorter",
        ),
        (lambda: pm.from_half_space([1.0, 0.0]), "height above 0"),
        (lambda: pm.to_poincare_ball([0.3, 0.2]), "away from Hyperbolic"),
        (lambda: pm.to_half_space(1.0), r"shape \(\)"),
        (lambda: pm.from_quaternion([[1, 0, 0, 0], [math.nan] * 4]), r"points\[1\] holds NaN"),
        (lambda: pm.to_quaternion(2 * np.eye(3)), "away from SpecialOrthogonal"),
        (lambda: pm.from_projector(np.eye(3), 2), "projector of rank 2"),
        (lambda: Grassmann(3, 3), "0 < p < n"),
        (lambda: SpecialOrthogonal(1), "at least 2"),
        (lambda: Product([Circle()]), "manifolds as arguments"),
        (lambda: Product(Circle(), H2).join(0.0), "2 factors"),
        (lambda: Uniform(Product(Circle(), H2)), "finite volume"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
