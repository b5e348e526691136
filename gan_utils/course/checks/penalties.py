"""Judge a learner's gradient penalty against slopes that are taken one sample at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gan_utils.course.checks import kit
from gan_utils.course.exercises import Miss
from gan_utils.course.measures import gradient_of

NO_GRAPH = (
    "The value is right, but it has no graph, so it cannot train the critic. What makes a "
    "gradient differentiable?"
)


def own_gradients(critic: nn.Module, samples: Tensor) -> Tensor:
    """Each sample goes through the critic alone, so no batch axis can be mixed up."""
    alone = [sample[None].detach().requires_grad_() for sample in samples]
    return torch.cat([torch.autograd.grad(critic(x), x, create_graph=True)[0] for x in alone])


def _penalty(slopes: Tensor) -> Tensor:
    return (slopes - 1).square().mean()


def _why_wrong(value: Tensor, gradients: Tensor) -> str:
    slopes = gradients.flatten(1).norm(dim=1)
    averaged = "Your slopes are too small by the batch size. How do the scores become one number?"
    partial = "Your norm runs over one axis, and not over all of a sample."
    known = [
        (slopes / len(slopes), averaged),
        (gradients.norm(dim=1), partial),
        (gradients.norm(dim=1) / len(slopes), averaged),
        (gradients.norm(), "You take one norm for the whole batch. Each sample needs its own."),
    ]
    for wrong_slopes, why in known:
        if kit.is_close(value, _penalty(wrong_slopes), tolerance=1e-5):
            return why
    return "The value is not the mean of `(slope - 1)²` over the samples."


def require_penalty(
    penalty: Callable[..., Any], critic: nn.Module, real: Tensor, fake: Tensor
) -> None:
    """Check `penalty(critic, real, fake, mix)`: its points, its value and its gradient."""
    mix = torch.rand(len(real))
    points = torch.stack([torch.lerp(f, r, m) for f, r, m in zip(fake, real, mix, strict=True)])
    gradients = own_gradients(critic, points)
    wanted = _penalty(gradients.flatten(1).norm(dim=1))
    target = kit.reference_gradient(wanted, critic)

    seen: list[Tensor] = []
    source = fake.clone().requires_grad_()  # stands for the generator
    with critic.register_forward_pre_hook(lambda _critic, inputs: seen.append(inputs[0])):
        value = kit.require_tensor(penalty(critic, real, source * 1, mix), "penalty", ())
    if not kit.is_close(value, wanted):
        if not any(kit.is_close(inputs, points) for inputs in [*seen, *_joined(seen)]):
            raise Miss(
                "The critic is not given `mix * real + (1 - mix) * fake`, with one number of "
                "`mix` for each sample. Which does it multiply, and how is it broadcast?"
            )
        raise Miss(_why_wrong(value, gradients), value, wanted)
    if value.grad_fn is None:
        raise Miss(NO_GRAPH)
    value.backward()
    if not gradient_of(critic).isfinite().all():
        raise Miss("The value is right, but the critic's gradient is NaN. One slope is exactly 0.")
    kit.require_gradient(critic, target, "critic")
    if source.grad is not None:
        raise Miss("The critic's gradient is right, but the penalty reaches the generator too.")


def _joined(inputs: list[Tensor]) -> list[Tensor]:
    """For an answer that calls the critic on one sample at a time."""
    return [torch.cat([part.flatten() for part in inputs])] if inputs else []
