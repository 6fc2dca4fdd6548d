"""The law exp tr(XᵀAX) of subspaces, and for p = 1 of unit vectors."""

import torch
from torch import Tensor

from .corner_flow import turn_rate
from .corners import Corners, subset_corners
from .fast_path import constant
from .hermitian import eigensystem, hermitian_part
from .linear_law import Axes, Curvature, LinearLaw, off_diagonal, pairs
from .orthogonal import complement
from .subspace_draws import draw_subspaces


class SubspaceLaw(LinearLaw):
    """s holds the eigenvalues of A's symmetric part, descending. The statistic is X Xᵀ."""

    def corners(self, device: torch.device) -> Corners:
        return subset_corners(self.n, self.p, device)

    def decompose(self, parameter: Tensor) -> Axes:
        values, vectors = (each.flip(-1) for each in eigensystem(hermitian_part(parameter)))
        return Axes(vectors, values, vectors)

    def _curvature(self, s: Tensor, deficit: Tensor, covariance: Tensor) -> Curvature:
        top = self.corners(s.device).points[0]
        apart = off_diagonal((pairs(top, -1) - pairs(deficit, -1)) / pairs(s, -1))
        return Curvature(covariance + (apart - apart.sum(-1).diag_embed()) / 2, (apart,))

    def respond(self, axes: Axes, curvature: Curvature, change: Tensor) -> Tensor:
        turned = axes.left.mT @ hermitian_part(change) @ axes.left
        diagonal = (curvature.hessian * turned.diagonal(0, -2, -1).unsqueeze(-2)).sum(-1)
        return axes.left @ (curvature.ratios[0] * turned + diagonal.diag_embed()) @ axes.left.mT

    def _draw(self, axes: Axes, owners: Tensor) -> Tensor:
        x = draw_subspaces(axes.s, self.p, owners)
        # Sorted by law, the draws meet their axes in one product, with no copy of those for each.
        order = owners.argsort(stable=True) if len(axes.s) > 1 else slice(None)
        rows = x.mT[order].reshape(len(axes.s), -1, self.n) @ axes.left.mT
        x.mT[order] = rows.view(-1, self.p, self.n)
        return x

    def _slopes(self, axes: Axes, draws: Tensor, grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, grad = (torch.einsum("lij,ldip->ldjp", axes.left, each) for each in (draws, grads))
        projector, pull = x @ x.mT, grad @ x.mT
        slopes, heights = (pull - pull.mT) / 2, projector.diagonal(0, -2, -1)
        height = pairs(heights, -1) / 2
        rate = turn_rate(pairs(axes.s, -1).unsqueeze(1), height, height**2 + projector**2, 2)
        turning = axes.left @ (rate * slopes).sum(1) @ axes.left.mT
        rows, parities, entries, signs = _swaps(self.n, self.p, x.device)
        minors = (x if 2 * self.p <= self.n else complement(x))[..., rows, :]
        minors = minors[..., 0, 0] if minors.size(-1) == 1 else torch.linalg.det(minors)
        minors = (minors * parities).permute(2, 0, 1)
        flows = slopes.flatten(-2).permute(2, 0, 1)[entries] * signs[..., None, None]
        return turning, heights, flows * minors[self.corners(x.device).neighbours] * minors[:, None]


@constant
def _swaps(n: int, p: int, device: torch.device) -> tuple[Tensor, ...]:
    """Rows and signs that give each corner's minor, then each edge's plane and its swap's sign.

    Past p = n / 2, the complement's minors are smaller and agree up to those signs.
    """
    points = subset_corners(n, p, device).points
    inside, outside = ((points == k).nonzero()[:, 1].view(len(points), -1) for k in (1, 0))
    before = points.cumsum(-1) - points
    passed = before.gather(1, inside).unsqueeze(2) + before.gather(1, outside).unsqueeze(1)
    passed = passed + (inside.unsqueeze(2) < outside.unsqueeze(1))
    entries = inside.unsqueeze(2) * n + outside.unsqueeze(1)
    rows, parities = (inside, torch.ones_like(points[:, 0]))
    if 2 * p > n:
        rows, parities = outside, 1 - 2 * (inside.sum(-1) % 2).double()
    return rows, parities, entries.flatten(1), 1 - 2 * (passed % 2).flatten(1)
