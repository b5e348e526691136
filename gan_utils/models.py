"""The two networks, sized so that a laptop's CPU trains them in a minute."""

import torch
from torch import Tensor, nn


class Generator(nn.Sequential):
    """Noise (N, latent_size) -> images (N, 1, 28, 28) in [-1, 1]."""

    def __init__(self) -> None:
        super().__init__(
            nn.Linear(16, 128), nn.BatchNorm1d(128), nn.ReLU(),
            nn.Linear(128, 32 * 49), nn.Unflatten(1, (32, 7, 7)), nn.BatchNorm2d(32), nn.ReLU(),
            nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.BatchNorm2d(16), nn.ReLU(),
            nn.ConvTranspose2d(16, 1, 4, 2, 1), nn.Tanh(),
        )  # fmt: skip
        self.latent_size = 16


class Critic(nn.Sequential):
    """Images (N, 1, 28, 28) -> scores (N,)."""

    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(1, 16, 4, 2, 1), nn.LeakyReLU(0.2),
            nn.Conv2d(16, 32, 4, 2, 1), nn.LeakyReLU(0.2),
            nn.Flatten(), nn.Linear(32 * 49, 128), nn.LeakyReLU(0.2),
            nn.Linear(128, 1), nn.Flatten(0),
        )  # fmt: skip


@torch.no_grad()
def sample(generator: nn.Module, count: int, *, seed: int = 0) -> Tensor:
    """Draw `count` samples, on the CPU."""
    noise = torch.randn(count, generator.latent_size, generator=torch.Generator().manual_seed(seed))
    was_training = generator.training
    generator.eval()
    images = torch.cat([generator(part) for part in noise.split(500)])
    generator.train(was_training)
    return images
