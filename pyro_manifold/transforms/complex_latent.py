"""Lets Pyro's autoguides score complex latents.

They wrap a latent in ``Delta``, which casts ``x == v.expand(…)`` to the dtype of x, takes its log,
and adds a log density that by default has that dtype too. For complex x that makes the ELBO
complex, and its backward pass fails. These subclasses keep that one chain of calls real. Every
other operation on a latent gives a plain tensor.
"""

from typing import Any

import torch
from torch import Tensor


class _Matches(Tensor):
    def type(self, dtype: Any = None, *args: Any, **options: Any) -> Any:
        real = dtype.to_real() if isinstance(dtype, torch.dtype) else dtype
        return super().type(real, *args, **options)

    def __add__(self, other: Any) -> Tensor:
        return self.as_subclass(Tensor) + other.real


class ComplexLatent(Tensor):
    """A complex tensor whose comparisons stay real."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    __hash__ = Tensor.__hash__

    def expand(self, *args: Any, **options: Any) -> Tensor:
        return super().expand(*args, **options).as_subclass(ComplexLatent)

    def __eq__(self, other: Any) -> Any:
        matches = super().__eq__(other)
        return matches.as_subclass(_Matches) if isinstance(matches, Tensor) else matches

    def _plain(self) -> Tensor:
        return self.detach().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self._plain().__deepcopy__(memo)
