import csv
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyro_manifold import Mixture, Sphere, VonMisesFisher

from .cases import both_dtypes
from .truth import F64, data_file, random_unit, tensor, unit


@given(
    d=st.integers(2, 30), n=st.integers(2, 40), exponent=st.floats(-2, 6), seed=st.integers(0, 99)
)
def test_the_fit_matches_the_weighted_mean(d, n, exponent, seed):
    torch.manual_seed(seed)
    points = VonMisesFisher(random_unit(d), 10**exponent).sample((n,))
    weights = torch.rand(n, dtype=F64)
    law = VonMisesFisher.fit(points, weights)
    assert_close(law.first_moment, weights @ points / weights.sum(), atol=1e-13, rtol=0)


@pytest.mark.parametrize(
    ("d", "kappa", "dtype"), [(3, 1e17, F64), (3, 1e8, torch.float32), (768, 5e3, torch.float32)]
)
def test_recovers_extreme_concentrations(d, kappa, dtype):
    law = VonMisesFisher.fit(VonMisesFisher(random_unit(d).to(dtype), kappa).sample((10_000,)))
    assert law.concentration.dtype == dtype
    assert law.concentration.item() == pytest.approx(kappa, rel=0.04)  # 4 standard errors at d = 3


def test_data_as_users_hold_it():
    points = VonMisesFisher(unit(1, 2, 3), 30.0).sample((200,))
    counts = torch.randint(0, 4, (200,))
    clean = VonMisesFisher.fit(points.repeat_interleave(counts, 0))
    for data, weights, digits in [
        (points, counts, 1e-12),
        (points.numpy()[::-1], counts.numpy()[::-1], 1e-12),
        (points, counts.double() * 1e-200, 1e-12),
        (points.tolist(), counts.tolist(), 1e-6),
        (points.float(), counts, 1e-6),
        (points.numpy().round(4), counts, 1e-4),
    ]:
        law = VonMisesFisher.fit(data, weights)
        assert_close(law.loc.double(), clean.loc, atol=digits, rtol=0)
        assert_close(law.concentration.double(), clean.concentration, atol=0, rtol=digits)


def test_batches_of_points_and_of_weights():
    points, weights = random_unit(2, 1, 9, 4), torch.rand(3, 9)
    law = VonMisesFisher.fit(points, weights)
    assert law.batch_shape == (2, 3)
    assert_close(law.first_moment[1, 2], VonMisesFisher.fit(points[1, 0], weights[2]).first_moment)


def test_the_fit_is_differentiable():
    leaves = random_unit(5, 3).requires_grad_(), torch.rand(5, dtype=F64).requires_grad_()
    assert torch.autograd.gradcheck(lambda *data: VonMisesFisher.fit(*data).concentration, leaves)


def test_balanced_points_give_the_uniform_law():
    law = VonMisesFisher.fit([[1, 0], [-1, 0]])
    assert law.concentration == 0
    assert law.log_prob([0, 1]).item() == pytest.approx(-math.log(2 * math.pi))


@both_dtypes
@pytest.mark.parametrize("count", [1, 7, 300_000])
def test_identical_points(count, dtype):
    for point in [random_unit(5), *random_unit(8, 5).round(decimals=4)]:
        with pytest.raises(ValueError, match=r"identical.*no finite estimate exists"):
            VonMisesFisher.fit(point.to(dtype).expand(count, 5))


@pytest.mark.parametrize(
    ("points", "weights", "message"),
    [
        (np.zeros((0, 3)), None, "no points"),
        ([], None, "no points"),
        ([0, 0, 1], None, "single point"),
        ([[48.9, 2.3], [51.5, -0.1]], None, r"points\[0\] is 48 away.*from_lat_lon"),
        ([[1, 0], [0, math.nan]], None, r"points\[1\] holds NaN"),
        ([[1, 0], [0, 1]], [1, -1], r"weights\[1\] is -1"),
        ([[1, 0], [0, 1]], [1, 1, 1], "one entry for each of the 2 points"),
        ([[1, 0], [0, 1]], [0, 0], "all zero"),
        ([[1, 0], [0, 1]], [[1, 1], [1, 0]], r"points\[1\] with positive weight are identical"),
    ],
)
def test_bad_data(points, weights, message):
    with pytest.raises(ValueError, match=message):
        VonMisesFisher.fit(points, weights)


def test_household_data_as_published_by_hornik_and_gruen():
    with data_file("household.csv").open() as file:
        rows = list(csv.DictReader(file))
    spending = [[float(row[key]) for key in ("housing", "food", "service")] for row in rows]
    points = Sphere(2).project(tensor(spending))
    shares = tensor([[row["gender"] == gender for row in rows] for gender in ("female", "male")])
    components = VonMisesFisher.fit(points, shares)
    assert_close(components.concentration, tensor([96.4, 20.3]), atol=0.05, rtol=0)
    for _ in range(200):  # EM, from the split by gender
        shares = (components.log_prob(points[:, None]) + shares.mean(1).log()).softmax(1).T
        components = VonMisesFisher.fit(points, shares)
    assert_close(components.concentration, tensor([114.70, 17.96]), atol=0, rtol=5e-4)
    assert_close(shares.mean(1), tensor([0.47, 0.53]), atol=0.005, rtol=0)
    bic = 7 * math.log(40) - 2 * Mixture(components, shares.mean(1)).log_prob(points).sum()
    assert bic.item() == pytest.approx(-200.3364 + 202.482, abs=1e-3)
