"""PyTorch's private attributes that `check_device` and the MPS route need."""

from typing import Any

import torch
from torch import nn


def is_compiled(module: nn.Module) -> bool:
    """Whether `torch.compile(module)` made it, or `module.compile()` was called."""
    return "_orig_mod" in module._modules or module._compiled_call_impl is not None


def run_composite(op: str, /, *args: Any, **kwargs: Any) -> Any:
    """Run the C++ that splits an operator such as `lstm.input` into others, past any override."""
    name, _, overload = op.partition(".")
    found = getattr(getattr(torch.ops.aten, name), overload or "default")
    return found._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
