"""A small WGAN-GP, and a diagnoser for the autograd errors of GAN training."""

from importlib import import_module
from typing import Any

__version__ = "1.0.0"

# Imported on first use, so that `explain`, `doctor` and `--help` answer without torch.
_HOMES = {
    "Critic": "models",
    "Generator": "models",
    "Settings": "settings",
    "check_device": "diagnosis.devices",
    "critic_step": "training",
    "diagnose": "diagnosis.watch",
    "explain": "diagnosis.messages",
    "generator_step": "training",
    "gradient_penalty": "losses",
    "load_generator": "checkpoint",
    "load_mnist": "data",
    "measure_quality": "quality",
    "sample": "models",
    "train": "training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gan_utils' has no attribute {name!r}")
    return getattr(import_module(f"gan_utils.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext gan_utils`; adds the `%%diagnose` cell magic."""
    from gan_utils.diagnosis.magic import register

    register(shell)
