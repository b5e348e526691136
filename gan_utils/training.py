"""The WGAN-GP training loop."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gan_utils.data import load_mnist
from gan_utils.losses import gradient_penalty
from gan_utils.models import Critic, Generator


@dataclass(frozen=True, kw_only=True)
class Settings:
    batch_size: int = 32
    learning_rate: float = 4e-3
    betas: tuple[float, float] = (0.0, 0.9)
    penalty_weight: float = 10.0
    penalty_every: int = 4


@dataclass
class Run:
    generator: nn.Module
    critic: nn.Module
    history: dict[str, list[float]]


def critic_step(
    critic: nn.Module,
    optimizer: Optimizer,
    real: Tensor,
    fake: Tensor,
    *,
    penalty_weight: float = 10.0,
) -> dict[str, float]:
    fake = fake.detach()
    real_scores, fake_scores = critic(torch.cat([real, fake])).chunk(2)
    gap = real_scores.mean() - fake_scores.mean()
    penalty = gradient_penalty(critic, real, fake) if penalty_weight else torch.zeros(())
    optimizer.zero_grad()
    (penalty_weight * penalty - gap).backward()
    optimizer.step()
    return {"gap": gap.item(), "penalty": penalty.item()}


def generator_step(critic: nn.Module, optimizer: Optimizer, fake: Tensor) -> dict[str, float]:
    loss = -critic(fake).mean()
    optimizer.zero_grad()
    loss.backward(inputs=[p for group in optimizer.param_groups for p in group["params"]])
    optimizer.step()
    return {"generator_loss": loss.item()}


def train(
    generator=None,
    critic=None,
    data=None,
    *,
    steps=None,
    seconds=None,
    seed=0,
    device=None,
    settings=None,
):
    settings = settings or Settings()
    torch.manual_seed(seed)
    generator, critic = generator or Generator(), critic or Critic()
    data = load_mnist()[0] if data is None else data
    g, c = (
        torch.optim.Adam(n.parameters(), settings.learning_rate, settings.betas, fused=True)
        for n in (generator, critic)
    )
    history = {"gap": [], "penalty": [], "generator_loss": []}
    for step in range(steps or 1000):
        real = data[torch.randint(len(data), (settings.batch_size,))]
        fake = generator(torch.randn(len(real), generator.latent_size))
        weight = settings.penalty_weight * (step % settings.penalty_every == 0)
        for name, value in (
            critic_step(critic, c, real, fake, penalty_weight=weight)
            | generator_step(critic, g, fake)
        ).items():
            history[name].append(value)
    return Run(generator, critic, history)
