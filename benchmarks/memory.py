"""Peak memory of a large ``sample``, each in a process of its own."""

import resource
import subprocess
import sys

import torch
from timing import heading, row

from pyro_manifold import Sphere, Uniform, VonMisesFisher

LIMIT = 3


def peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def measure(d, n, laws):
    loc = Uniform(Sphere(d - 1), torch.float64).sample((laws,))
    VonMisesFisher(loc[0], 50.0).sample()
    law = VonMisesFisher(loc, torch.linspace(1, 100, laws, dtype=torch.float64))
    before = peak_bytes()
    draws = law.sample((n // laws,))
    print(draws.nbytes, peak_bytes() - before)


def memory():
    heading("Peak memory of `sample`, float64", "Work", "Output, MB", "Peak, MB", "Ratio", "Target")
    for d, n, laws in [
        (2, 10**7, 1),
        (3, 10**7, 1),
        (64, 500_000, 1),
        (64, 500_000, 500_000),
        (50_000, 500, 1),
    ]:
        # A shell in between keeps this process's peak from being inherited.
        command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, __file__, d, n, laws]
        output, peak = map(int, subprocess.check_output(list(map(str, command))).split())
        work = f"d = {d:,} × {n:,}" + (", a law for each row" if laws > 1 else "")
        verdict = f"at most {LIMIT}, {'met' if peak <= LIMIT * output else 'MISSED'}"
        row(work, f"{output / 1e6:.0f}", f"{peak / 1e6:.0f}", f"{peak / output:.2f}", verdict)


if __name__ == "__main__":
    measure(*map(int, sys.argv[1:]))
