"""What does watching cost? Times the MNIST loop plain, under diagnose(), and in anomaly mode.

Run: python benchmarks/diagnoser.py
"""

import argparse
import contextlib
import statistics
import time
import warnings

import torch

import gan_utils

MODES = {
    "plain": contextlib.nullcontext,
    "diagnose()": lambda: gan_utils.diagnose(show=False),
    "anomaly mode": torch.autograd.detect_anomaly,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--iterations", type=int, default=30, help="in each round")
    parser.add_argument("--batch", type=int, default=gan_utils.Settings().batch_size)
    options = parser.parse_args()

    warnings.filterwarnings("ignore", "Anomaly Detection")
    torch.set_num_threads(1)  # so that CPU time is the work done, whatever else the machine does
    torch.manual_seed(0)
    images = gan_utils.load_mnist()[0][: options.batch]
    generator, critic = gan_utils.Generator(), gan_utils.Critic()
    generator_optimizer = torch.optim.Adam(generator.parameters(), 1e-4, fused=True)
    critic_optimizer = torch.optim.Adam(critic.parameters(), 1e-4, fused=True)

    def milliseconds_per_iteration(mode: str) -> float:
        start = time.process_time()
        with MODES[mode]():
            for _ in range(options.iterations):
                fake = generator(torch.randn(options.batch, generator.latent_size))
                gan_utils.critic_step(critic, critic_optimizer, images, fake)
                gan_utils.generator_step(critic, generator_optimizer, fake)
        return (time.process_time() - start) / options.iterations * 1000

    rounds = [
        {mode: milliseconds_per_iteration(mode) for mode in MODES}
        for _ in range(options.rounds + 1)
    ][1:]  # the first round warms up
    print(f"torch {torch.__version__}, batch {options.batch}, median of {options.rounds} rounds")
    for mode in MODES:
        cost = statistics.median(times[mode] for times in rounds)
        ratio = statistics.median(times[mode] / times["plain"] for times in rounds)
        print(f"{mode:<13} {cost:6.1f} ms an iteration  {ratio:.2f} x")


if __name__ == "__main__":
    main()
