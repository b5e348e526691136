from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from gan_utils.course.checks import kit, penalties
from gan_utils.course.exercises import exercise


@exercise("06.1", "Images")
def images(penalty: Callable[..., Any]) -> str:
    real, fake = torch.randn(2, kit.BATCH, 3, 4, 4)
    critic = nn.Sequential(nn.Flatten(), kit.perceptron(48, 1))
    penalties.require_penalty(penalty, critic, real, fake)
    return "It holds each whole image to slope 1."


@exercise("06.2", "Audio")
def audio(penalty: Callable[..., Any]) -> str:
    real, fake = torch.randn(2, 4, 4, 16)
    first = nn.Linear(64, 8)
    nn.init.constant_(first.bias, -0.01)
    real[0] = fake[0] = 0  # a silent clip, for which that bias turns every ReLU off
    critic = nn.Sequential(nn.Flatten(), first, nn.ReLU(), kit.perceptron(8, 1))
    penalties.require_penalty(penalty, critic, real, fake)
    return "One mixing number per clip, and a finite gradient at slope 0."
