from collections.abc import Callable
from typing import Any

import torch

from gan_utils.course.checks import kit
from gan_utils.course.exercises import exercise


@exercise("00.1", "A first gradient")
def first_gradient(gradient: Callable[..., Any]) -> str:
    weight = torch.randn(3, requires_grad=True)
    yours = kit.require_tensor(gradient(weight), "gradient", (3,))
    kit.require_close(yours, 2 * weight, "That is not the gradient: w² has the slope 2w.")
    return "That is 2 × weight. You are ready for lesson 01."
