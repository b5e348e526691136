"""Saving and loading."""

import torch

from gan_utils.data import ASSETS
from gan_utils.models import Generator


def load_generator(folder=None):
    generator = Generator()
    generator.load_state_dict(torch.load(ASSETS / "generator.pt", weights_only=True))
    return generator.eval()
