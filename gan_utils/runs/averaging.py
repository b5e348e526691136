"""The mean of a generator's weights over the last steps of its run."""

from dataclasses import dataclass, field

from torch import Tensor, nn


@dataclass
class Average:
    """A GAN circles around its goal, so the mean of many steps is nearer to it than the last."""

    steps: int = 0
    weights: dict[str, Tensor] = field(default_factory=dict)  # BatchNorm's statistics too

    def add(self, network: nn.Module) -> None:
        self.steps += 1
        for name, weight in network.state_dict().items():
            if weight.is_floating_point():
                mean = self.weights.get(name, weight).to(weight)
                self.weights[name] = mean.lerp(weight, 1 / self.steps)

    def copy_to(self, network: nn.Module) -> None:
        network.load_state_dict(network.state_dict() | self.weights)
