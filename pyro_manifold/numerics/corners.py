"""The finite graphs behind the laws exp(s · diag X) of frames, rotations and subspaces.

The corners c are the diagonal points of the space: signs for frames and rotations, and ones and
zeros for projectors. Edges join corners that a turn in one plane connects. Every point spreads a
unit mass over the corners: det(I + diag(c) X) / 2ᵖ for a frame's top rows, and its squared minors
for a subspace. The means u of those masses times exp(s · diag X) sum to the normaliser, and as s
moves with the velocity h,

    u′ = diag(c · h) u − L u,

where L is the graph's Laplacian with each edge's rate scaled by ω = (Δc · h) / (Δc · s).
"""

import itertools
import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from .fast_path import constant

_BITS_A_FACTOR = 5


class Corners(ABC):
    """A graph whose first corner is the mode, for s in the order that makes its gaps ≥ 0.

    Attributes:
        points: the corners, of shape (corners, entries of s).
        simple: the rows that take s to its gaps.
        spread: the rows that take gaps back to s, up to a shift that changes no law.
        drops: how many times each gap separates each corner's c · s from the mode's.
        neighbours: for each corner, the other end of each of its edges.
        kinds: for each of those edges, its plane and so its Δc.
        rates: of each kind.
        nearest: the corner that the fewest gaps separate from the mode.
        damping: how fast each kind of edge relaxes the difference between those two.
        modes: Kronecker factors of the Laplacian's eigenvectors, or none for a complete graph.
        decays: its eigenvalues.
        field: for frames, twice the rate at which a single sign flips. Otherwise zero.
        width: the numbers that ``laplacian`` gives for each time and law.
    """

    modes: tuple[Tensor, ...]
    decays: Tensor
    field = 0
    width: int

    def __init__(
        self, points: Tensor, simple: Tensor, neighbours: Tensor, kinds: Tensor, rates: Tensor
    ) -> None:
        self.points, self.simple, self.neighbours = points, simple, neighbours
        self._sources = neighbours.flatten()
        self.used, self.kinds = kinds.unique(return_inverse=True)
        self.rates, self.spread = rates[self.used], torch.linalg.pinv(simple).T
        positions = torch.arange(kinds.numel(), device=kinds.device)
        one = self.used.scatter_reduce(
            0, self.kinds.flatten(), positions, "amin", include_self=False
        )
        self._ends = first, second = one // kinds.size(1), self._sources[one]
        self.drops = ((points[0] - points) @ self.spread.T).round()
        cost = torch.where(self.drops > 0, self.drops.sum(-1, keepdim=True), math.inf)
        self._depths, self.nearest = self.drops[cost.argmin(0)], int(cost.amin(1).argmin())
        overlaps = points @ points.T
        blank = torch.full_like(overlaps, len(self.used), dtype=torch.long)
        self._matrix = blank.scatter_(1, neighbours, self.kinds).flatten()
        hop, squares = (
            overlaps[0] - overlaps[self.nearest],
            overlaps[0, 0] - overlaps[first, second],
        )
        self.damping = self.rates * (hop[first] - hop[second]).square() / (2 * squares * hop[0])

    def gaps(self, s: Tensor) -> Tensor:
        return s @ self.simple.T

    def depths(self, gaps: Tensor) -> Tensor:
        """For each gap, the fall from the mode to the nearest corner that it separates."""
        return gaps @ self._depths.T

    def spans(self, gaps: Tensor) -> Tensor:
        """Δc · s for each kind of edge, up to a fixed sign. The gaps are on the first axis."""
        falls = applied(self.drops, gaps)
        return falls.index_select(0, self._ends[0]).sub_(falls.index_select(0, self._ends[1]))

    @abstractmethod
    def forcing(self, ratios: Tensor, weights: Tensor, flows: Tensor) -> Tensor:
        """The sum over draws and turns of ω × weight × flow, as (corners, times, laws).

        ``ratios`` holds ω as (kinds, times, laws), and ``weights`` has shape (laws, draws, times).
        """

    def laplacian(self, ratios: Tensor) -> tuple[Tensor, Tensor]:
        """At each time, L's diagonal and the rest of it in the form that ``inflow`` takes."""
        rates = ratios * self.rates.view(-1, 1, 1)
        if self.modes:
            rates = self._by_edge(rates)
        else:  # a complete graph's matrix needs no gathering when it is used
            rates = torch.nn.functional.pad(rates, (0, 0, 0, 0, 0, 1)).index_select(0, self._matrix)
            rates = rates.unflatten(0, (len(self.points), -1))
        return rates.sum(1), rates

    def inflow(self, coupling: Tensor, u: Tensor) -> Tensor:
        """−L u without its diagonal at one time, for ``u`` of shape (corners, copies, laws)."""
        if self.modes:
            u = u.index_select(0, self._sources).view(len(u), -1, *u.shape[1:])
        return (coupling * u).sum(1)

    def largest_decay(self, falls: Tensor, ratios: Tensor) -> Tensor:
        """A bound on the eigenvalues of diag(``falls``) + L."""
        return (falls + 2 * self.laplacian(ratios)[0]).amax(0)

    def _by_edge(self, ratios: Tensor) -> Tensor:
        return ratios.index_select(0, self.kinds.flatten()).unflatten(0, self.kinds.shape)


class SignCorners(Corners):
    """Of frames or rotations. Flows have shape (laws, draws, turns, corners).

    The turns are those of each pair of signs with Δc = ±(2, 2), then with ±(2, −2), and then, if
    p < n, those of each sign. Flips are diagonal in the Hadamard basis, and so are the flips of
    pairs that count equal and opposite signs with opposite weights, after a twist of signs.
    """

    def __init__(self, n: int, p: int, proper: bool, device: torch.device) -> None:
        bits, self.field = p - proper, n - p  # a rotation's last sign follows from the others
        eye = torch.eye(p, dtype=torch.float64, device=device)
        signs = eye.new_tensor(list(itertools.product([1, -1], repeat=bits)))
        last = signs.prod(-1, keepdim=True)[:, :proper]
        points, waves = torch.cat([signs, last], -1), torch.cat([signs, last.abs()], -1)
        i, j = torch.triu_indices(p, p, 1, device=device)
        pair, single = (torch.arange(size, device=device) for size in (len(i), p if p < n else 0))
        flips = 2**bits >> torch.arange(1, p + 1, device=device)
        index = torch.arange(2**bits, device=device).unsqueeze(-1)
        neighbours = index ^ torch.cat([flips[i] | flips[j], flips[single]])
        kinds = [pair + len(i) * (points[:, i] != points[:, j]), 2 * len(i) + single + 0 * index]
        rates = eye.new_tensor([0.5] * (2 * len(i)) + [(n - p) / 2] * len(single))
        simple = torch.cat([eye[:-1] - eye[1:], eye[-1 - proper :].sum(0, keepdim=True)])
        super().__init__(points, simple, neighbours, torch.cat(kinds, -1), rates)
        count, self.width = (signs < 0).sum(-1).double(), 4 * len(points)
        sizes = [size for size in (bits - _BITS_A_FACTOR, min(bits, _BITS_A_FACTOR)) if size > 0]
        self._hadamard = tuple(_hadamard(size).to(device) for size in sizes)
        self.modes = () if n <= 3 and bits == n - 1 else self._hadamard
        self.decays = count * (n - count)
        self.steps = self._depths.diagonal().clamp(min=1)  # how often a gap counts in its depth
        twist = 1 - 2 * ((points < 0).sum(-1, keepdim=True) // 2 % 2).double()
        self._twists = torch.cat([twist.abs(), twist], 1)[..., None, None]
        both, alone = waves[:, i] * waves[:, j] / 2, waves[:, single]
        plain, twisted = torch.cat([both, both, alone], -1), torch.cat([-both, both, 0 * alone], -1)
        leaving = torch.zeros_like(plain).scatter_(1, torch.cat(kinds, -1), 1.0)
        tables = torch.stack([leaving, plain, twisted], 1).flatten(0, 1)
        self._tables = (tables * rates)[:, self.used]

    def forcing(self, ratios: Tensor, weights: Tensor, flows: Tensor) -> Tensor:
        flows, by_law = flows[:, :, : len(self.used)], ratios.permute(2, 1, 0).contiguous()
        if flows.size(1) == 1:
            forcing = (by_law * weights.mT) @ flows[:, 0]
        else:
            summed = (weights.mT @ flows.flatten(2)).unflatten(-1, flows.shape[2:])
            forcing = (by_law.unsqueeze(-1) * summed).sum(-2)
        return forcing.permute(2, 1, 0)

    def laplacian(self, ratios: Tensor) -> tuple[Tensor, Tensor]:
        if not self.modes:
            return super().laplacian(ratios)
        tables = applied(self._tables, ratios).unflatten(0, (-1, 3))
        return tables[:, 0], tables[:, 1:]

    def inflow(self, coupling: Tensor, u: Tensor) -> Tensor:
        if not self.modes:
            return super().inflow(coupling, u)
        waves = self._transform(self._twists * u.unsqueeze(1)).mul_(coupling)
        plain, twisted = self._transform(waves).unbind(1)
        return torch.addcmul(plain, self._twists[:, 1], twisted)

    def largest_decay(self, falls: Tensor, ratios: Tensor) -> Tensor:
        if not self.modes:
            return super().largest_decay(falls, ratios)
        leaving, coupling = self.laplacian(ratios)
        return (falls + leaving).amax(0) - coupling.amin(0).sum(0)

    def _transform(self, u: Tensor) -> Tensor:
        first, *later = self._hadamard
        result = first @ u.view(len(first), -1)
        for factor in later:
            result = factor @ result.view(len(first), len(factor), -1)
        return result.view(u.shape)


def applied(matrix: Tensor, values: Tensor) -> Tensor:
    """The product with the first axis of ``values``."""
    return (matrix @ values.flatten(1)).view(len(matrix), *values.shape[1:])


def _hadamard(bits: int) -> Tensor:
    matrix = torch.ones(1, 1, dtype=torch.float64)
    for _ in range(bits):
        matrix = torch.kron(matrix, matrix.new_tensor([[1, 1], [1, -1]]))
    return matrix * 2 ** (-bits / 2)


class SubsetCorners(Corners):
    """Of subspaces. Flows have shape (corners, edges, laws, draws).

    A corner's edges swap each member of its subset, in turn, for each outsider.
    """

    def __init__(self, n: int, p: int, device: torch.device) -> None:
        eye = torch.eye(n, dtype=torch.float64, device=device)
        members = torch.tensor(list(itertools.combinations(range(n), p)), device=device)
        points = eye.new_zeros(len(members), n).scatter_(1, members, 1.0)
        adjacent = points @ points.T == p - 1
        (first, second), numbers = adjacent.nonzero().T, torch.arange(n).to(eye)
        sums, shared = points @ numbers, (points * numbers @ points.T)[first, second]
        leaves, enters = (sums[first] - shared).long(), (sums[second] - shared).long()
        order = ((first * n + leaves) * n + enters).argsort().view(len(points), -1)
        kinds = leaves.minimum(enters) * n + leaves.maximum(enters)
        rates = eye.new_full((n * n,), 0.5)
        super().__init__(points, eye[:-1] - eye[1:], second[order], kinds[order], rates)
        self.modes, self.decays, self.width = (), eye.new_tensor([0, n / 2]), order.numel()
        if 1 < p < n - 1:
            values, vectors = torch.linalg.eigh(adjacent.double())
            self.modes, self.decays = (vectors,), (p * (n - p) - values.round()) / 2

    def forcing(self, ratios: Tensor, weights: Tensor, flows: Tensor) -> Tensor:
        if flows.size(-1) == 1:
            return self._by_edge(ratios).mul_(flows.mT).sum(1).mul_(weights[:, 0].T)
        return self._by_edge(ratios).mul_(torch.einsum("ldt,celd->cetl", weights, flows)).sum(1)


sign_corners, subset_corners = constant(SignCorners), constant(SubsetCorners)
