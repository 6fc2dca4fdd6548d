"""The matrix Fisher and Bingham laws in the spaces too large for a grid, at ties and zeros."""

import math
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import kl_divergence
from torch.testing import assert_close

from pyro_manifold import (
    Bingham,
    Grassmann,
    MatrixBingham,
    MatrixFisher,
    SpecialOrthogonal,
    Sphere,
    Stiefel,
    Uniform,
)
from pyro_manifold.distributions.watson import folded_angle
from pyro_manifold.numerics import frame_draws, subspace_draws

from .cases import sparing
from .truth import F64, Z_LIMIT, rotated, tensor, z_scores

SO = SpecialOrthogonal


@dataclass
class Family:
    """The laws on ``space``, and one parameter by its singular values or eigenvalues."""

    space: object
    s: list

    def __str__(self):
        return f"{self.space}{self.s[:5]}"

    @property
    def quadratic(self):
        return isinstance(self.space, Sphere | Grassmann)

    def parameter(self):
        return rotated(self.s, self.space.event_shape[0], self.quadratic)

    def __call__(self, parameter):
        if isinstance(self.space, Grassmann):
            return MatrixBingham(parameter, self.space.p)
        return Bingham(parameter) if self.quadratic else MatrixFisher(parameter, self.space)

    def statistic(self, x):
        x = x.unsqueeze(-1) if isinstance(self.space, Sphere) else x
        return x @ x.mT if self.quadratic else x

    def moment(self, parameter):
        law = self(parameter)
        return law.second_moment if self.quadratic else law.first_moment

    def log_z(self, parameter):
        """log E exp⟨parameter, statistic⟩ under the uniform law."""
        x = torch.eye(*parameter.shape[-2:], dtype=F64)[:, : self.space.event_shape[1:].numel()]
        x = x.reshape(self.space.event_shape)
        energy = (parameter * self.statistic(x)).sum((-2, -1))
        return energy - self(parameter).log_prob(x) - self.space.log_volume

    def fit(self, points, weights=None):
        if self.quadratic:
            return type(self(self.parameter())).fit(points, weights)
        return MatrixFisher.fit(points, self.space, weights)


def over(*families):
    return pytest.mark.parametrize("family", families, ids=str)


CONNECTED = [
    Family(Stiefel(4, 1), [3]),
    Family(Stiefel(3, 2), [0, 0]),
    Family(Stiefel(3, 2), [200, 0]),
    Family(Stiefel(5, 3), [6, 6, 0]),
    Family(Stiefel(4, 3), [4, 4, 2]),
    Family(Stiefel(10, 5), [40, 12, 12, 3, 0]),
    Family(SO(2), [2, -0.5]),
    Family(SO(3), [1, 1, 1]),
    Family(SO(3), [30, 8, -8]),
    Family(SO(4), [5, 3, 3, -1]),
    Family(Sphere(3), [0, 0, -5, -300]),
    Family(Sphere(11), [9, 7, 7, *[0] * 9]),
    Family(Grassmann(4, 2), [1, 1, 0, -0.5]),
    Family(Grassmann(5, 3), [25, 4, 2, 2, -12]),
]
LARGE = [
    Family(Stiefel(1000, 10), [1e5, 1e5, 2e4, 900, 900, 300, 10, 1, 0, 0]),
    Family(Stiefel(11, 10), [1e5] * 10),
    Family(SO(10), [1e5, 300, 300, 40, 40, 40, 9, 9, 9, -9]),
    Family(Grassmann(10, 5), [1e5, 1e5, 30, 2, 0, 0, -4, -4, -700, -1e5]),
]


@over(*CONNECTED, Family(Stiefel(3, 3), [2, 2, 0]), Family(Stiefel(3, 3), [300, 300, 1]))
def test_first_and_second_derivatives_of_the_normaliser(family):
    parameter = family.parameter().requires_grad_()
    options = {"eps": 1e-4, "atol": 2e-6, "rtol": 1e-5, "fast_mode": True}
    assert torch.autograd.gradcheck(family.log_z, parameter, **options)
    assert torch.autograd.gradgradcheck(family.log_z, parameter, **options)
    assert torch.autograd.gradcheck(family.moment, parameter, **options)
    (slope,) = torch.autograd.grad(family.log_z(parameter), parameter)
    assert_close(slope, family.moment(parameter), atol=1e-12, rtol=0)


@over(*LARGE)
def test_derivatives_at_the_limits(family):
    parameter = family.parameter()
    # Along the parameter itself every scale counts alike; a random change tests the small ones.
    for change in (parameter, torch.randn_like(parameter)):
        steps = tensor([-1e-3, 0, 1e-3]).requires_grad_()
        values = family.log_z(parameter + steps.view(3, 1, 1) * change)
        (slopes,) = torch.autograd.grad(values.sum(), steps, create_graph=True)
        (bends,) = torch.autograd.grad(slopes.sum(), steps)
        simpson = tensor([1, 4, 1]) * 1e-3 / 3
        assert_close(slopes @ simpson, values[2] - values[0], atol=1e-8, rtol=0)
        assert_close(bends @ simpson, slopes[2] - slopes[0], atol=0, rtol=1e-4)


def worst_z(family, parameter, draws):
    """Of the statistic along the parameter, along single axes, and at random; and of a square."""
    left, _, right = torch.linalg.svd(parameter, full_matrices=False)
    changes = [
        parameter,
        torch.randn_like(parameter),
        *(left[:, k].outer(right[k]) for k in (0, -1)),
    ]
    changes, steps = torch.stack(changes), torch.zeros(4, dtype=F64, requires_grad=True)
    values = family.log_z(parameter + steps.view(4, 1, 1) * changes)
    (means,) = torch.autograd.grad(values.sum(), steps, create_graph=True)
    (variances,) = torch.autograd.grad(means.sum(), steps)
    offsets = torch.einsum("kij,nij->nk", changes, family.statistic(draws)) - means
    return max(z_scores(offsets, 0).max(), z_scores(offsets**2, variances).max())


def check_draws(family, count, wrong=1.1):
    parameter = family.parameter()
    draws = family(parameter).sample((count,))
    assert family.space.deviation(draws).max() < 1e-12
    nearby = parameter * wrong if parameter.any() else parameter + 0.1
    assert worst_z(family, parameter, draws) < Z_LIMIT < worst_z(family, nearby, draws)


@over(
    *CONNECTED,
    Family(Stiefel(3, 3), [3, 2, 0.7]),
    Family(Stiefel(1000, 3), [1e5, 800, 800]),
    Family(Sphere(199), [300, 250, *[0] * 198]),
    Family(Grassmann(5, 4), [9, 3, 3, 0, -2]),
)
def test_draws(family):
    check_draws(family, 20_000 if family.space.dim < 100 else 1000)


@pytest.mark.parametrize("family", sparing(LARGE, 3), ids=str)
def test_draws_at_the_limits(family):
    check_draws(family, 150, 1.2)


@over(Family(Stiefel(5, 4), [30, 30, 20, 20]), Family(Stiefel(3, 3), [5, 5, 1]))
def test_draws_of_one_column_at_a_time(family, monkeypatch):
    monkeypatch.setattr(frame_draws, "_LEAST_ACCEPTANCE", 0.99)
    check_draws(family, 10_000)


@over(Family(SO(4), [4, 4, 3, -3]), Family(SO(5), [25, 10, 10, 10, -9]))
def test_draws_far_from_the_nearest_orthogonal_matrix(family):
    check_draws(family, 5000)


@pytest.mark.parametrize(
    "family",
    sparing(
        [
            Family(Grassmann(6, 3), [9, 6, 3, 0, -3, -6]),
            Family(Grassmann(10, 5), [20, 20, 20, 20, 0, 0, 0, 0, 0, -200]),
            Family(Grassmann(10, 5), [*range(18, -2, -2)]),
            Family(Grassmann(10, 2), [0.0] * 10),
            Family(Grassmann(30, 2), [*range(30, 0, -1)]),
        ],
        0,
    ),
    ids=str,
)
def test_the_chain_converges_in_a_third_of_its_sweeps(family):
    s, sweeps = tensor(family.s), subspace_draws._SWEEPS // 3
    chains = s.expand(20_000, -1), family.space.p
    assert worst_z(family, s.diag(), subspace_draws.by_chain(*chains, sweeps)) < Z_LIMIT
    assert worst_z(family, s.diag(), subspace_draws.by_chain(*chains, 1)) > Z_LIMIT


def continuity_error(family, parameter):
    """div(ρ v) / ρ + ∂ log ρ at one draw, for each entry's velocity v, over the score's size."""
    law, n = family(parameter), len(parameter)
    point = law.sample()
    i, j = torch.triu_indices(n, n, 1)
    turns = torch.eye(n * n, dtype=F64)[i * n + j].view(-1, n, n)
    turns, step = turns - turns.mT, 1e-4 / math.sqrt(1 + parameter.abs().max())
    turns = torch.cat([turns, -turns])
    frame = point.reshape(n, -1)
    near = frame + (math.sin(step) * turns + (1 - math.cos(step)) * turns @ turns) @ frame
    ways = turns @ near
    rise = family.statistic(near.view(-1, *point.shape)) - family.statistic(point)
    weights = (rise * parameter).sum((-2, -1), keepdim=True).exp() / (2 * step)
    divergence = law._law.pull_back(parameter, near, (ways - near @ (near.mT @ ways) / 2) * weights)
    score = family.statistic(point) - family.moment(parameter)
    return (divergence + score).abs().max() / score.abs().max()


@pytest.mark.parametrize(
    "space", [Stiefel(4, 3), SO(3), SO(5), Sphere(5), Grassmann(5, 3)], ids=str
)
@settings(max_examples=15)
@given(seed=st.integers(0, 2**31))
def test_draws_move_as_the_continuity_equation_demands(space, seed):
    torch.manual_seed(seed)
    count = space.event_shape[0 if isinstance(space, Sphere | Grassmann) else 1]
    gaps = 10 ** (4 * torch.rand(count, dtype=F64) - 1) * (torch.rand(count) < 0.6)
    s = gaps.cumsum(0).flip(0)
    s[-1] *= (-1) ** seed
    family = Family(space, s.tolist())
    assert continuity_error(family, family.parameter()) < 1e-3


@pytest.mark.parametrize(
    "family", sparing([Family(Stiefel(8, 7), [1e5, 9, 9, 4, 4, 1, 0]), *LARGE[1:]], 0), ids=str
)
def test_the_continuity_equation_in_large_spaces(family):
    assert continuity_error(family, family.parameter()) < 1e-3


def test_gradient_where_one_axis_balances_all_the_others():
    """The mass passes slowly between them there. The angle to that axis moves as a quantile."""
    kappa, axis = tensor(110.0).requires_grad_(), torch.eye(200, dtype=F64)[0]
    angles = Bingham(kappa * axis.outer(axis)).rsample((5,))[:, 0].abs().acos()
    exact = folded_angle(Sphere(199)).velocity(angles.detach(), kappa.detach()).sum()
    assert_close(torch.autograd.grad(angles.sum(), kappa)[0], exact, atol=0, rtol=1e-4)


@pytest.mark.parametrize("size", [1e5, 1e9])
@over(
    Family(Stiefel(5, 3), [1, 0.5, 0.5]),
    Family(SO(4), [1, 0.7, 0.5, -0.2]),
    Family(Grassmann(5, 2), [1, 0.7, 0.1, 0, 0]),
)
def test_concentrated_draws_shrink_as_gaussian_ones_do(family, size):
    parameter, size = family.parameter(), tensor(size).requires_grad_()
    law = family(size * parameter)
    fall = (
        (family.statistic(law.mode.detach()) - family.statistic(law.rsample((5,)))) * parameter
    ).sum()
    assert_close(torch.autograd.grad(fall, size)[0], -fall / size, atol=0, rtol=1e-4)


def check_gradients(family, groups, draws):
    """The mean of exp⟨tilt, statistic⟩ is a ratio of normalisers, and of its log a moment."""
    parameter = family.parameter().requires_grad_()
    tilt = family.moment(parameter).detach() + 0.3 * torch.randn_like(parameter) / len(parameter)
    tilt = tilt * (2 / tilt.norm())
    exact = (
        (tilt * family.moment(parameter)).sum(),
        (family.log_z(parameter + tilt) - family.log_z(parameter)).exp(),
    )
    copies = parameter.detach().expand(groups, -1, -1).requires_grad_()
    linear = (tilt * family.statistic(family(copies).rsample((draws,)))).sum((-2, -1))
    for values, mean in zip((linear, linear.exp()), exact, strict=True):
        (truth,) = torch.autograd.grad(mean, parameter)
        (estimates,) = torch.autograd.grad(values.mean(0).sum(), copies, retain_graph=True)
        changes = torch.stack([truth, parameter.detach(), torch.randn_like(truth)]).flatten(1).T
        estimates, truth = estimates.flatten(1) @ changes, truth.flatten() @ changes
        assert z_scores(estimates, truth).max() < Z_LIMIT < z_scores(estimates, 1.1 * truth).max()


@over(*CONNECTED)
def test_gradients_are_unbiased(family):
    check_gradients(family, 50, 200)


@pytest.mark.long
@over(*CONNECTED, Family(Stiefel(100, 6), [900, 300, 90, 90, 10, 0]), Family(SO(6), [4] * 6))
def test_gradients_are_unbiased_in_a_large_sample(family):
    check_gradients(family, 200, 1000)


@over(CONNECTED[3], CONNECTED[9], CONNECTED[10], CONNECTED[13])
def test_entropy_divergences_and_products(family):
    first, second = family.parameter(), 0.3 * family.parameter().clamp(-5, 5)
    p, q, flat = family(first), family(second), Uniform(family.space, F64)
    draws, evenly = p.sample((5000,)), flat.sample((5000,))
    for estimates, exact in [
        (-p.log_prob(draws), p.entropy()),
        (p.log_prob(draws) - q.log_prob(draws), kl_divergence(p, q)),
        (p.log_prob(draws) - flat.log_prob(draws), kl_divergence(p, flat)),
        (flat.log_prob(evenly) - q.log_prob(evenly), kl_divergence(flat, q)),
    ]:
        assert z_scores(estimates, exact) < Z_LIMIT < z_scores(estimates, exact + 0.3)
    for other in (q, flat):
        product, log_integral = p.conjugate_update(other)
        scores = p.log_prob(draws) + other.log_prob(draws)
        assert_close(product.log_prob(draws) + log_integral, scores)
    assert p.log_prob(p.mode) >= p.log_prob(draws).max()
    options = {"atol": 1e-5, "fast_mode": True}
    assert torch.autograd.gradcheck(
        lambda a: family(a).entropy(), first.requires_grad_(), **options
    )


@over(
    *CONNECTED,
    Family(Stiefel(4, 4), [9, 9, 5, 1]),
    Family(Stiefel(5, 2), [1e5, 3]),
    Family(Sphere(39), [60, *[0] * 39]),
)
def test_fit_matches_the_moment(family):
    points, weights = family(family.parameter()).sample((2, 60)), torch.rand(60, dtype=F64)
    fitted = family.fit(points.numpy(), weights * 1e-20)
    mean = torch.einsum("n,bnij->bij", weights / weights.sum(), family.statistic(points))
    assert_close(family.moment(fitted.parameter), mean, atol=1e-9, rtol=0)


@over(CONNECTED[3], CONNECTED[6], CONNECTED[9], CONNECTED[12])
def test_derivatives_of_the_fit(family):
    points = family(family.parameter()).sample((12,)).requires_grad_()
    weights = torch.rand(12, dtype=F64).add(0.5).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda *data: family.fit(*data).parameter, (points, weights), atol=1e-4, fast_mode=True
    )


@over(CONNECTED[3], CONNECTED[7], CONNECTED[10], CONNECTED[12])
def test_fit_refuses_data_that_allow_no_estimate(family):
    points = family(family.parameter()).sample((2, 30)).float()
    points[1] = points[1, 0].clone()
    with pytest.raises(ValueError, match=r"All points\[1\] .* agree in some direction"):
        family.fit(points)
    few = points[0, : 2 if isinstance(family.space, SO | Sphere) else 1].repeat(
        5, *[1] * (points.dim() - 2)
    )
    with pytest.raises(ValueError, match="agree in some direction"):
        family.fit(few.round(decimals=4))


@pytest.mark.parametrize("validate", [True, False])
@pytest.mark.parametrize("count", [5, 3000])
@over(Family(Stiefel(4, 2), [1e5, 30]), Family(Grassmann(4, 2), [1e5, 9e4, 3, 0]))
def test_rounded_points_score_like_their_projections(family, count, validate):
    parameter = family.parameter().float()
    law, exact = family(parameter), family(parameter.double())
    law._validate_args = validate
    for points in (law.sample((count,)), law.sample((count,)).round(decimals=4)):
        truth = exact.log_prob(family.space.project(points.double()))
        assert_close(law.log_prob(points).double(), truth, atol=1e-5, rtol=1e-6)
        assert_close(law.log_prob(points.double()), truth, atol=1e-8, rtol=0)


@over(CONNECTED[3], CONNECTED[7], CONNECTED[9], CONNECTED[10], CONNECTED[13])
def test_bad_parameters_are_refused_or_give_nan(family, monkeypatch):
    parameters = family.parameter().repeat(4, 1, 1)
    parameters[1:, 0, 1] = tensor([math.nan, -math.inf, 1e30])
    for index in (1, 2, 3):
        with pytest.raises(ValueError, match=r"parameter\[0, 1\] is .* at most 1e\+10"):
            family(parameters[index])
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)
    points = family(parameters[:3].requires_grad_()).rsample()
    scores = family(parameters).log_prob(points[0])
    assert scores.isnan().tolist() == [False, True, True, False]
    assert points.flatten(1).isnan().any(1).tolist() == [False, True, True]
