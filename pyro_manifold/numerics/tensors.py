"""What users pass, as tensors of one dtype; and the shapes of those tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pyro.distributions.util import broadcast_shape
from pyro.util import ignore_jit_warnings
from torch import Tensor

TensorLike = Tensor | np.ndarray | Sequence[Any] | float
Shape = Sequence[int]


def promote(*values: TensorLike) -> tuple[Tensor, ...]:
    """Convert to tensors of the widest floating dtype among the tensors and arrays given.

    Numbers, lists and integer arrays adopt that dtype, or torch's default if there is none.
    """
    dtype, device = None, None
    converted: list[Any] = []
    for value in values:
        if isinstance(value, Tensor):
            device = device or value.device
        elif isinstance(value, np.ndarray):
            value = torch.from_numpy(value.copy())  # torch cannot view reversed or read-only arrays
        if isinstance(value, Tensor) and value.dtype != dtype and value.is_floating_point():
            dtype = value.dtype if dtype is None else torch.promote_types(dtype, value.dtype)
        converted.append(value)
    dtype = dtype or torch.get_default_dtype()
    if dtype.itemsize < 4:
        raise ValueError(f"{dtype} is too coarse for a density. Cast with .float() or .double().")
    return tuple(_cast(value, dtype, device) for value in converted)


def _cast(value: Any, dtype: torch.dtype, device: torch.device | None) -> Tensor:
    if isinstance(value, Tensor):
        return value if value.dtype == dtype and value.device == device else value.to(device, dtype)
    with ignore_jit_warnings():
        numbers = value if isinstance(value, float | int) else np.array(value)
        return torch.tensor(numbers, dtype=dtype, device=device)


def shape_of(tensor: Tensor) -> torch.Size:
    """The shape as Python integers; under ``torch.jit.trace``, ``tensor.shape`` holds tensors."""
    return concrete(tensor.shape) if torch.jit.is_tracing() else tensor.shape


def concrete(shape: Shape) -> torch.Size:
    """A shape as Python integers, also when ``torch.jit.trace`` supplied its entries."""
    if not torch.jit.is_tracing():
        return torch.Size(shape)
    with ignore_jit_warnings():
        return torch.Size([int(size) for size in shape])


def leading_shape(tensor: Tensor, event_dim: int) -> torch.Size:
    """The shape without its last ``event_dim`` axes."""
    return shape_of(tensor)[: tensor.dim() - event_dim]


def broadcast(**shapes: Shape) -> torch.Size:
    """Broadcast batch shapes, naming their owners if they clash."""
    try:
        return torch.Size(broadcast_shape(*shapes.values()))
    except ValueError:
        listed = " and ".join(f"{name} {tuple(shape)}" for name, shape in shapes.items())
        raise ValueError(
            f"The batch shapes of {listed} do not broadcast. Align them from the right, "
            "adding axes of size 1 where needed."
        ) from None


def first_failure(name: str, valid: Tensor) -> tuple[str, tuple[int, ...]]:
    """The first false entry of ``valid``, as a label such as ``name[3, 0]`` and as an index."""
    index = tuple((~valid).nonzero()[0].tolist())
    return (f"{name}{list(index)}" if index else name), index


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Inner product over the last axis, which is kept with size 1."""
    return (a * b).sum(-1, keepdim=True)


def norm(a: Tensor) -> Tensor:
    """Euclidean length over the last axis, which is kept with size 1."""
    return torch.linalg.vector_norm(a, dim=-1, keepdim=True)
