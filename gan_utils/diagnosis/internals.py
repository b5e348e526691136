"""The only module that touches PyTorch's private attributes. Look here first after an upgrade."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import torch
from torch.autograd.graph import Node
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

SavedState = Literal["alive", "freed", "stale"]


@dataclass(frozen=True)
class Saved:
    """A tensor that a node kept for backward. A freed one has lost its shape."""

    name: str
    state: SavedState
    shape: tuple[int, ...] | None = None
    version: int | None = None
    expected_version: int | None = None
    address: int | None = None  # of the storage, which views share
    size_in_bytes: int = 0  # of the storage


def version_of(tensor: torch.Tensor) -> int:
    """How many in-place writes the tensor and its views have had."""
    return tensor._version


def creation_order(node: Node) -> int:
    return node._sequence_nr()


def output_shapes(node: Node) -> list[tuple[int, ...]]:
    """Shapes of what the forward op returned."""
    return [tuple(metadata.shape) for metadata in node._input_metadata]


@cache
def _saved_names(node_type: type) -> list[str]:
    prefix = "_raw_saved_"
    return [name.removeprefix(prefix) for name in dir(node_type) if name.startswith(prefix)]


def saved_by(node: Node) -> list[Saved]:
    """What `node` saved in forward, and whether backward could still use it."""
    return [saved for name in _saved_names(type(node)) for saved in _read_slot(node, name)]


def _read_slot(node: Node, name: str) -> list[Saved]:
    try:
        slot = getattr(node, f"_raw_saved_{name}")
    except RuntimeError:  # a freed list of tensors refuses even this
        return [Saved(name, "freed")]
    packed = slot if isinstance(slot, tuple) else (slot,)
    # Unpacking through a hook would run the user's code: a checkpoint would recompute.
    if any(item is not None and item.unpack_hook is not None for item in packed):
        return [Saved(name, "alive")]
    tensors = [item.data for item in packed if item is not None and item.data is not None]
    try:
        getattr(
            node, "saved_tensors" if name == "tensors" and _is_custom(node) else f"_saved_{name}"
        )
    except RuntimeError as error:
        versions = re.search(r"at version (\d+); expected version (\d+)", str(error))
        if versions is None:
            return [Saved(name, "freed")]
        now, expected = map(int, versions.groups())
        return [_describe(name, t, expected if t._version == now else None) for t in tensors]
    return [_describe(name, tensor, None) for tensor in tensors]


def _is_custom(node: Node) -> bool:
    return isinstance(node, torch.autograd.function.BackwardCFunction)


def _describe(name: str, tensor: torch.Tensor, expected: int | None) -> Saved:
    state: SavedState = "alive" if expected is None else "stale"
    try:
        storage = tensor.untyped_storage()
        address, size = storage.data_ptr(), storage.nbytes()
    except (RuntimeError, NotImplementedError):  # sparse, oneDNN and functorch tensors
        address, size = None, 0
    return Saved(name, state, tuple(tensor.shape), tensor._version, expected, address, size)


def scoped_aten_library() -> AbstractContextManager[Any]:
    """A library of aten kernels whose registrations are undone when the block ends."""
    return torch.library._scoped_library("aten", "IMPL")
