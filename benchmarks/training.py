"""Our loop beside the usual MNIST WGAN-GP recipe: quality against training time.

python benchmarks/training.py        about 3 minutes; redraws docs/training_quality.png
"""

import argparse
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from time import perf_counter

import torch
from matplotlib.figure import Figure
from torch import nn

from gan_utils import (
    gradient_penalty,
    load_generator,
    load_mnist,
    measure_quality,
    palette,
    sample,
    train,
)
from gan_utils.quality import Quality

Curve = list[tuple[float, int, Quality]]  # seconds, critic steps, quality
PLOT = Path(__file__).parents[1] / "docs" / "training_quality.png"


def judge(generator: nn.Module) -> Quality:
    return measure_quality(sample(generator, 5000))


def ours(budgets: list[float], seed: int) -> Curve:
    """One run from scratch for each budget, since the schedule follows the budget."""
    runs = (train(seconds=seconds, seed=seed, device="cpu", progress=False) for seconds in budgets)
    return [(run.history["seconds"][-1], run.step, judge(run.generator)) for run in runs]


def usual_generator() -> nn.Module:
    layers = [nn.Linear(100, 128), nn.LeakyReLU(0.2)]
    for width in (256, 512, 1024):
        layers += [nn.Linear(width // 2, width), nn.BatchNorm1d(width), nn.LeakyReLU(0.2)]
    generator = nn.Sequential(
        *layers, nn.Linear(1024, 784), nn.Tanh(), nn.Unflatten(1, (1, 28, 28))
    )
    generator.latent_size = 100
    return generator


def usual_steps(generator: nn.Module) -> Iterator[int]:
    """The networks and settings of `wgan_gp.py` in eriklindernoren/PyTorch-GAN, step by step."""
    images, _ = load_mnist()
    hidden = [nn.Linear(784, 512), nn.LeakyReLU(0.2), nn.Linear(512, 256), nn.LeakyReLU(0.2)]
    critic = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(256, 1))
    generator_opt = torch.optim.Adam(generator.parameters(), lr=2e-4, betas=(0.5, 0.999))
    critic_opt = torch.optim.Adam(critic.parameters(), lr=2e-4, betas=(0.5, 0.999))
    for done in count():
        yield done
        real, noise = images[torch.randint(len(images), (64,))], torch.randn(64, 100)
        fake = generator(noise)  # the recipe does not detach it, and pays for a wasted backward
        loss = critic(fake).mean() - critic(real).mean() + 10 * gradient_penalty(critic, real, fake)
        critic_opt.zero_grad()
        loss.backward()
        critic_opt.step()
        generator_opt.zero_grad()
        if done % 5 == 0:
            critic(generator(noise)).mean().neg().backward()
            generator_opt.step()


def usual(stops: list[float], seed: int) -> Curve:
    """One run, judged at each stop with the clock paused. The recipe has no schedule."""
    torch.manual_seed(seed)
    generator = usual_generator()
    steps, curve, seconds = usual_steps(generator), [], 0.0
    done = next(steps)
    for stop in stops:
        origin = perf_counter() - seconds
        while (seconds := perf_counter() - origin) < stop:
            done = next(steps)
        curve.append((seconds, done, judge(generator)))
    return curve


def plot(curves: dict[str, Curve], path: Path) -> None:
    figure = Figure(figsize=(8.4, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    styles = [{"color": palette.CRITIC, "marker": "o"}, {"color": palette.FAULT, "marker": "s"}]
    for (name, curve), style in zip(curves.items(), styles, strict=True):
        seconds, _, qualities = zip(*curve, strict=True)
        left.loglog(seconds, [quality.distance for quality in qualities], label=name, **style)
        right.plot(seconds, [100 * quality.legible for quality in qualities], **style)
    left.set(ylabel="Distance (lower is better)")
    right.set(ylabel="Legible digits (%)", ylim=(0, 100))
    left.yaxis.set_major_formatter("{x:g}")
    left.legend(frameon=False)
    for axes in (left, right):
        axes.set_xlabel("Training time (s)")
        axes.set_xticks(seconds, [f"{stop:.0f}" for stop in seconds])
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def row(name: str, seconds: str, steps: str, quality: Quality) -> str:
    shares = f"{quality.legible:.2f} | {quality.rarest_digit:.3f} | {quality.novelty:.2f}"
    return f"| {name} | {seconds} | {steps} | {quality.distance:.1f} | {shares} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, nargs="+", default=[2, 5, 15, 60])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=PLOT)
    options = parser.parse_args()
    times = sorted(options.seconds)
    curves = {"Ours": ours(times, options.seed), "Usual recipe": usual(times, options.seed)}

    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| Loop | Seconds | Critic steps | Distance | Legible | Rarest digit | Novelty |")
    print("| --- " * 7 + "|")
    for name, curve in curves.items():
        for seconds, steps, quality in curve:
            print(row(name, f"{seconds:.0f}", f"{steps:,}", quality))
    print(row("Pretrained generator", "", "", judge(load_generator())))
    plot(curves, options.plot)

    their_time, _, theirs = min(curves["Usual recipe"], key=lambda point: point[2].distance)
    enough = [time for time, _, quality in curves["Ours"] if quality.distance <= theirs.distance]
    if enough:
        print(
            f"\nOurs beats the usual recipe's best in 1/{their_time / enough[0]:.0f} of its time."
        )
    else:
        print("\nOurs did not reach the usual recipe's best distance.")


if __name__ == "__main__":
    main()
