"""The law exp tr(FᵀX) of frames and of rotations."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .corner_flow import turn_rate
from .corners import Corners, sign_corners
from .frame_draws import draw_frames, draw_rotations
from .linear_law import Axes, Curvature, LinearLaw, off_diagonal, pairs
from .orthogonal import signed_svd
from .polar_angle import PolarAngle
from .roots import log_unit_sphere_area


@dataclass(frozen=True)
class FrameLaw(LinearLaw):
    """s holds F's singular values. If ``proper``, the last has the sign of its determinant."""

    proper: bool

    def corners(self, device: torch.device) -> Corners:
        return sign_corners(self.n, self.p, self.proper, device)

    def decompose(self, parameter: Tensor) -> Axes:
        left, s, right = signed_svd(parameter, self.proper)
        return Axes(left, s, right.mT)

    def masses(self, s: Tensor) -> tuple[Tensor, Tensor]:
        if self.p > 1:
            return super().masses(s)
        log_normalizer, versine = PolarAngle(self.n).log_normalizer_and_mean_versine(s)
        below = log_normalizer - log_unit_sphere_area(self.n - 1)
        return below.squeeze(-1), torch.cat([2 - versine, versine], -1) / 2

    def _curvature(self, s: Tensor, deficit: Tensor, covariance: Tensor) -> Curvature:
        apart = off_diagonal(pairs(-deficit, -1) / pairs(s, -1))
        together = off_diagonal(pairs(1 - deficit, 1) / pairs(s, 1))
        outward = (1 - deficit) / s if self.p < self.n else torch.zeros_like(s)
        own = (apart + together).sum(-1) / 2 + (self.n - self.p) * outward
        hessian = covariance + (apart - together) / 2 - own.diag_embed()
        return Curvature(hessian, (apart, together, outward))

    def respond(self, axes: Axes, curvature: Curvature, change: Tensor) -> Tensor:
        (apart, together, outward), turned = curvature.ratios, change @ axes.right
        top = axes.left.mT @ turned
        diagonal = (curvature.hessian * top.diagonal(0, -2, -1).unsqueeze(-2)).sum(-1)
        within = (apart * (top + top.mT) + together * (top - top.mT)) / 2 + diagonal.diag_embed()
        beyond = (turned - axes.left @ top) * outward.unsqueeze(-2)
        return (axes.left @ within + beyond) @ axes.right.mT

    def _draw(self, axes: Axes, owners: Tensor) -> Tensor:
        draw = draw_rotations if self.proper else draw_frames
        return draw(axes.left, axes.s, owners) @ axes.right[owners].mT

    def _slopes(self, axes: Axes, draws: Tensor, grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        left, s, right = (each.unsqueeze(1) for each in axes)
        x, grad = draws @ right, grads @ right
        top, top_grad = left.mT @ x, left.mT @ grad
        bottom, heights = x - left @ top, top.diagonal(0, -2, -1)
        # The function's slopes as rows turn, as columns do, and as a row turns out of the top.
        of_rows, of_columns = (each - each.mT for each in (top_grad @ top.mT, x.mT @ grad))
        outward = bottom @ top_grad.mT - (grad - left @ top_grad) @ top.mT
        within, slopes = torch.zeros_like(top), []
        for sign in (-1, 1):
            height, across = pairs(heights, sign) / 2, top.sub(top.mT, alpha=sign) / 2
            slopes.append(of_rows.add(of_columns, alpha=sign) / 2)
            rate = turn_rate(pairs(s, sign), height, height.square() + across.square(), 2)
            within = within.sub(rate * slopes[-1], alpha=sign)
        rate = turn_rate(
            s, heights, heights.square() + bottom.square().sum(-2), self.n - self.p + 1
        )
        turning = axes.left @ within.sum(1) + (outward * rate.unsqueeze(-2)).sum(1)
        flows = self._flows(
            *(each.permute(2, 3, 0, 1) for each in (top, *slopes, outward.mT @ bottom))
        )
        return turning @ axes.right.mT, heights, flows

    def _flows(self, top: Tensor, apart: Tensor, together: Tensor, outward: Tensor) -> Tensor:
        """The arguments have their two matrix axes first."""
        signs = self.corners(top.device).points[..., None, None]
        inverse, mass = self._invert(top, signs)
        i, j = torch.triu_indices(self.p, self.p, 1, device=top.device)
        turned = signs[:, i] * inverse[:, i, j] - signs[:, j] * inverse[:, j, i]
        flows = [turned * together[i, j], turned * apart[i, j]]
        if self.p < self.n:
            flows.append((outward.transpose(0, 1) * inverse).sum(1))
        return (torch.cat(flows, 1) * mass.unsqueeze(1)).permute(2, 3, 1, 0).contiguous()

    def _invert(self, top: Tensor, signs: Tensor) -> tuple[Tensor, Tensor]:
        """(diag(c) + X)⁻¹ and the mass at each corner c.

        Step k of Gauss-Jordan elimination depends on the first k signs alone, so the corners share
        their work in a tree. As ‖X‖ < 1, no pivot vanishes.
        """
        inverse, mass = (top * (1 - 1e-13)).unsqueeze(0), torch.ones_like(top[:1, 0])
        for k in range(self.p):
            copies = min(2, len(signs) // len(mass))
            inverse, mass = (each.repeat_interleave(copies, 0) for each in (inverse, mass))
            pivot = inverse[:, k, k] + signs[:: len(signs) // len(mass), k]
            row, column = inverse[:, k] / pivot.unsqueeze(1), inverse[:, :, k].clone()
            row[:, k], inverse[:, :, k] = pivot.reciprocal(), 0.0
            inverse.addcmul_(column.unsqueeze(2), row.unsqueeze(1), value=-1)
            inverse[:, k], mass = row, mass * pivot.abs() / 2
        return inverse, mass
