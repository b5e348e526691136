"""The figures of docs/performance.md: quality against time, speed under load, and memory.

python benchmarks/training.py --jobs 2      about 12 minutes, on an idle Linux or macOS machine
"""

import argparse
import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import torch
from torch import nn

from gan_utils import (
    Settings,
    gradient_penalty,
    load_generator,
    load_mnist,
    measure_quality,
    sample,
    train,
)
from gan_utils.data import to_pixels

USUAL_STEPS = 38_000  # what the usual recipe needs for a distance of about 40
RECIPES = {"standard": Settings.standard(), "defaults": Settings()}
FORMATS = [",.0f", ".1f", ".2f", ".3f", ".2f", ".2f"]


def usual_recipe_s_time(timed_steps: int) -> float:
    """T, from the networks and settings of `wgan_gp.py` in eriklindernoren/PyTorch-GAN."""
    layers = [nn.Linear(100, 128), nn.LeakyReLU(0.2)]
    for width in (256, 512, 1024):
        layers += [nn.Linear(width // 2, width), nn.BatchNorm1d(width), nn.LeakyReLU(0.2)]
    generator = nn.Sequential(*layers, nn.Linear(1024, 784), nn.Tanh())
    hidden = [nn.Linear(784, 512), nn.LeakyReLU(0.2), nn.Linear(512, 256), nn.LeakyReLU(0.2)]
    critic = nn.Sequential(*hidden, nn.Linear(256, 1))
    generator_opt = torch.optim.Adam(generator.parameters(), lr=2e-4, betas=(0.5, 0.999))
    critic_opt = torch.optim.Adam(critic.parameters(), lr=2e-4, betas=(0.5, 0.999))
    rows = load_mnist()[0].flatten(1)
    for step in range(-20, timed_steps):
        if step == 0:
            start = perf_counter()
        real, noise = rows[torch.randint(len(rows), (64,))], torch.randn(64, 100)
        fake = generator(noise)  # the recipe does not detach it, and pays for a wasted backward
        loss = critic(fake).mean() - critic(real).mean() + 10 * gradient_penalty(critic, real, fake)
        critic_opt.zero_grad()
        loss.backward()
        critic_opt.step()
        generator_opt.zero_grad()
        if step % 5 == 0:
            critic(generator(noise)).mean().neg().backward()
            generator_opt.step()
    return (perf_counter() - start) / timed_steps * USUAL_STEPS


def figures_of(recipe: str, seconds: float, seed: int, keep_as: Path | None) -> tuple[float, ...]:
    """Steps, the four measures of quality, and the mean slope."""
    run = train(seconds=seconds, seed=seed, settings=RECIPES[recipe], device="cpu", progress=False)
    fake = sample(run.generator, 5000)
    if keep_as:
        np.save(keep_as, to_pixels(fake).numpy())
    mixed = torch.lerp(fake[:500], run.data[:500], torch.rand(500, 1, 1, 1)).requires_grad_()
    (gradients,) = torch.autograd.grad(run.critic(mixed).sum(), mixed)
    slope = gradients.flatten(1).norm(dim=1).mean().item()
    return run.step, *astuple(measure_quality(fake)), slope


def print_quality(jobs: int, scale: float, samples: Path | None) -> None:
    plan = {("standard", 12): [0, 1, 2], ("standard", 70): [0, 1, 2], ("defaults", 70): [0]}
    with ProcessPoolExecutor(jobs, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        # In all the workers at once, since the runs will share the machine in the same way.
        usual = median(pool.map(usual_recipe_s_time, [max(5, int(250 * scale))] * jobs))
        runs = {
            (recipe, share): [
                pool.submit(
                    figures_of,
                    *(recipe, scale * usual / share, seed),
                    samples and samples / f"{recipe}-T{share}-seed{seed}.npy",
                )
                for seed in seeds
            ]
            for (recipe, share), seeds in plan.items()
        }
    print(f"T = {usual:,.0f} s\n")
    names = ["Steps", "Distance", "Legible", "Rarest digit", "Novelty", "Slope"]
    print(row("Settings", "Time", *names, "Distance by seed"), row(*["---"] * 9), sep="\n")
    for (recipe, share), futures in reversed(runs.items()):
        results = [future.result() for future in futures]
        medians = map(format, map(median, zip(*results, strict=True)), FORMATS)
        by_seed = ", ".join(f"{result[1]:.1f}" for result in results)
        print(row(recipe.title(), f"T/{share}, {scale * usual / share:.0f} s", *medians, by_seed))
    pretrained = astuple(measure_quality(sample(load_generator(), 5000)))
    print(row("Pretrained generator", "", "", *map(format, pretrained, FORMATS[1:]), "", ""))


def steps_a_second(threads: int | None, seconds: float) -> float:
    """Of the `train` command, in a fresh Python that knows nothing of this one's threads."""
    variables = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    variables |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    command = f"-m gan_utils train --recipe standard --device cpu --seconds {seconds} --out"
    with TemporaryDirectory() as out:
        subprocess.run(
            [sys.executable, *command.split(), out], env=variables, check=True, capture_output=True
        )
        clock = torch.load(Path(out, "checkpoint.pt"), weights_only=True)["history"]["seconds"]
    clock = clock[2:] if len(clock) > 3 else torch.cat([torch.zeros(1), clock])  # warm-up, saving
    return (len(clock) - 1) / (clock[-1] - clock[0]).item()


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def print_speed_and_memory(seconds: float, rounds: int) -> None:
    cores = torch.get_num_interop_threads()
    print(row("Machine", "No set-up", "`OMP_NUM_THREADS=1`", f"`OMP_NUM_THREADS={cores}`"))
    print(row(*["---"] * 4))
    for name, busy in [("Idle", 0), (f"{cores - 1} of {cores} cores busy", cores - 1)]:
        with busy_processes(busy):
            # In turns, since a shared machine's speed changes from one minute to the next.
            turns = [[steps_a_second(n, seconds) for n in (None, 1, cores)] for _ in range(rounds)]
        print(row(name, *(f"{median(speeds):.0f}" for speeds in zip(*turns, strict=True))))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"\nPeak memory: {peak * (1 if sys.platform == 'darwin' else 1024) / 1e9:.2f} GB\n")


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, at most one for a core")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every training time")
    parser.add_argument("--samples", type=Path, help="a folder for each run's 5,000 digits")
    options = parser.parse_args()
    if options.samples:
        options.samples.mkdir(parents=True, exist_ok=True)
    print(f"torch {torch.__version__}\n")
    print_speed_and_memory(4 * options.scale, rounds=max(1, round(3 * options.scale)))
    print_quality(options.jobs, options.scale, options.samples)


if __name__ == "__main__":
    main()
