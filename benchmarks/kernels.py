"""Heat kernels and spectra beside GeometricKernels, which runs in an environment of its own."""

import logging
import math
from importlib.metadata import version

import torch
from timing import compare, speed_heading

import pyro_manifold as pm

F64, COUNT = torch.float64, 10**6


def kernels():
    logging.disable(logging.INFO)
    import geometric_kernels.torch  # noqa: F401
    from geometric_kernels import spaces
    from geometric_kernels.kernels import MaternGeometricKernel

    speed_heading(f"Beside GeometricKernels {version('geometric-kernels')}, float64")
    # Each peer gets the faster of its two back ends.
    for ours, theirs, convert in [
        (pm.Sphere(2), spaces.Hypersphere(2), torch.as_tensor),
        (pm.SpecialOrthogonal(3), spaces.SpecialOrthogonal(3), torch.Tensor.numpy),
    ]:
        kernel, time = MaternGeometricKernel(theirs), 0.25
        points = pm.Uniform(ours, F64).sample((COUNT,)).contiguous()
        settings = {"nu": math.inf, "lengthscale": math.sqrt(2 * time)}
        settings = {
            key: convert(torch.tensor([value], dtype=F64)) for key, value in settings.items()
        }

        def peer(x, kernel=kernel, settings=settings, convert=convert):
            return kernel.K(settings, convert(x[:1]), convert(x))

        def score(x, space=ours, time=time):
            return pm.HeatKernel(space, x[0], time).log_prob(x)

        scores = score(points[:100])
        assert torch.allclose(
            torch.as_tensor(peer(points[:100])), (scores - scores[0]).exp(), atol=1e-6
        )
        for count, target in [(100, None), (COUNT, 10)]:
            x = points[:count]
            work = f"`HeatKernel.log_prob`, `{ours}` × {count:,}"
            compare(
                work, lambda x=x: score(x), {"GeometricKernels": lambda x=x: peer(x)}, target, 2
            )
    points = pm.Uniform(pm.Sphere(2), F64).sample((10_000,))
    ours, theirs = pm.Sphere(2).spectrum(20), spaces.Hypersphere(2).get_eigenfunctions(20)
    compare(
        "`eigenfunctions`, 20 levels of `Sphere(2)` × 10,000",
        lambda: ours.eigenfunctions(points),
        {"GeometricKernels": lambda: theirs(points)},
    )
    compare(
        "`addition`, the same, 100 × 1,000 pairs",
        lambda: ours.addition(points[:100, None], points[:1000]),
        {"GeometricKernels": lambda: theirs.phi_product(points[:100], points[:1000])},
    )


if __name__ == "__main__":
    kernels()
