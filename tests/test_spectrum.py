import math

import pytest
import torch
from scipy import special
from torch.testing import assert_close

from pyro_manifold import Circle, HeatKernel, Hyperbolic, SpecialOrthogonal, Sphere, Torus

from .grids import grid
from .truth import F64, random_points

SO3 = SpecialOrthogonal(3)
every_space = pytest.mark.parametrize(
    "manifold", [Circle(), Torus(1), Torus(3), Sphere(1), Sphere(2), Sphere(5), SO3], ids=str
)


@pytest.mark.parametrize("manifold", [Circle(), Torus(2), Sphere(1), Sphere(2), SO3], ids=str)
def test_eigenfunctions_are_orthonormal(manifold):
    points, volumes = grid(manifold)
    values = manifold.spectrum(4).eigenfunctions(points)
    assert_close(
        values.T * volumes @ values, torch.eye(values.size(1), dtype=F64), atol=1e-12, rtol=0
    )


@every_space
def test_eigenfunctions_have_their_eigenvalues(manifold):
    spectrum, x = manifold.spectrum(4), random_points(manifold)
    steps = 1e-4 * torch.eye(manifold.dim, dtype=F64)
    around = spectrum.eigenfunctions(manifold.from_normal(x, torch.cat([steps, -steps])))
    eigenvalues = torch.tensor(spectrum.eigenvalues).repeat_interleave(
        torch.tensor(spectrum.multiplicities)
    )
    values = spectrum.eigenfunctions(x)
    assert_close((values - around).sum(0) * 1e8, eigenvalues * values, atol=1e-5, rtol=0)


@every_space
@pytest.mark.parametrize("levels", [1, 2, 7])
def test_addition_theorems(manifold, levels):
    spectrum, x, y = (
        manifold.spectrum(levels),
        random_points(manifold, 2, 1),
        random_points(manifold, 3),
    )
    products = spectrum.eigenfunctions(x) * spectrum.eigenfunctions(y.numpy())
    sums = [level.sum(-1) for level in products.split(spectrum.multiplicities, -1)]
    assert_close(spectrum.addition(x, y), torch.stack(sums, -1), atol=1e-12, rtol=0)


@every_space
def test_the_levels_add_up_to_the_heat_kernel(manifold):
    spectrum, (x, y) = manifold.spectrum(40), random_points(manifold, 2, 5)
    total = spectrum.addition(x, y) @ (-0.8 * torch.tensor(spectrum.eigenvalues, dtype=F64)).exp()
    assert_close(total.log(), HeatKernel(manifold, x, 0.8).log_prob(y), atol=1e-9, rtol=0)


def test_high_degrees_keep_their_digits():
    spectrum, (x, y) = Sphere(2).spectrum(151), random_points(Sphere(2), 2)
    exact = 301 / (4 * math.pi) * special.eval_legendre(150, (x @ y).item())
    last = (spectrum.eigenfunctions(x) * spectrum.eigenfunctions(y))[-301:].sum()
    assert [spectrum.addition(x, y)[-1].item(), last.item()] == pytest.approx(
        [exact] * 2, abs=1e-10
    )


def test_known_levels_and_refusals():
    assert Torus(2).spectrum(6).eigenvalues == (0, 1, 2, 4, 5, 8)
    assert Torus(2).spectrum(6).multiplicities == (1, 4, 4, 4, 8, 4)
    assert SO3.spectrum(3).multiplicities == (1, 9, 25)
    for space in (Hyperbolic(2), SpecialOrthogonal(4)):
        with pytest.raises(ValueError, match=r"no known spectrum\. Circle, Torus"):
            space.spectrum(3)
    with pytest.raises(ValueError, match="at least 1"):
        Circle().spectrum(0)
    for space in (Sphere(50), Torus(20)):
        with pytest.raises(ValueError, match="Use fewer levels"):
            space.spectrum(30).eigenfunctions(random_points(space))
    with pytest.raises(ValueError, match=r"x is 1 away from Sphere\(2\)"):
        Sphere(2).spectrum(3).eigenfunctions([0.0, 0.0, 2.0])
