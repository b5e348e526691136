from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gan_utils.course.checks import kit
from gan_utils.course.exercises import Miss, exercise
from gan_utils.course.measures import gradient_of


def _require_only(gan: kit.TinyGan, learner: str, target: Tensor) -> None:
    for name, network in gan.networks().items():
        if name == learner:
            kit.require_gradient(network, target, name)
        elif gradient_of(network).any():
            raise Miss(f"The {name} got a gradient too. Backward writes to all that it reaches.")
        if not _trainable(network):
            raise Miss(f"The {name} is left frozen, so it could never learn again.")


def _trainable(network: nn.Module) -> bool:
    return all(parameter.requires_grad for parameter in network.parameters())


@exercise("01.1", "Train only the critic")
def only_the_critic(backward: Callable[..., Any]) -> str:
    gan, (real, noise) = kit.TinyGan.new(), kit.batch()
    loss = gan.critic(gan.generator(noise)).mean() - gan.critic(real).mean()
    target = kit.reference_gradient(loss, gan.critic)
    backward(gan.generator, gan.critic, real, noise)
    _require_only(gan, "critic", target)
    return "The critic has its gradient, and the generator has none."


@exercise("01.2", "Train only the generator")
def only_the_generator(backward: Callable[..., Any]) -> str:
    gan, noise = kit.TinyGan.new(), torch.randn(kit.BATCH, kit.NOISE)
    target = kit.reference_gradient(-gan.critic(gan.generator(noise)).mean(), gan.generator)
    backward(gan.generator, gan.critic, noise)
    _require_only(gan, "generator", target)
    return "The gradient went through the critic, and left nothing in it."
