"""One of the two processes of test_distributed.py. It trains, and saves what it saw."""

import os
import sys
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from gan_utils import Settings
from tests.gan.small import ctrl_c_to_stop_at, digit_networks, quick_train, resume


def state(run):
    networks = {"generator": run.generator.state_dict(), "critic": run.critic.state_dict()}
    return networks | {"step": run.step}


def traced_steps(rank):
    """For each step: the weights before it, the networks' inputs, and the gradients."""
    networks = dict(zip(["generator", "critic"], digit_networks(seed=rank), strict=True))
    steps, calls = [], []

    def record(network, inputs):
        network.eval()  # in training mode, BatchNorm would see this process's batch alone
        weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        calls.append({"weights": weights, "input": inputs[0].detach().clone()})

    def finish(*_):
        gradients = {k: [p.grad.clone() for p in net.parameters()] for k, net in networks.items()}
        steps.append({"calls": calls.copy(), "gradients": gradients})
        calls.clear()

    for network in networks.values():
        network.register_forward_pre_hook(record)
    # `on_step` runs on rank 0 alone, but the generator's optimizer ends a step on every rank.
    ends = {id(weight) for weight in networks["generator"].parameters()}
    with register_optimizer_step_post_hook(
        lambda optimizer, *_: (
            finish() if id(optimizer.param_groups[0]["params"][0]) in ends else None
        )
    ):
        quick_train(networks.values(), steps=5)
    return steps


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    results = {"traced": traced_steps(rank)}
    results["unbroken"] = state(quick_train(steps=7, out=folder / f"run-of-rank-{rank}"))
    results["by_seconds"] = state(quick_train(digit_networks(seed=rank), seconds=0.3))
    results["paper"] = state(quick_train(steps=2, settings=Settings.paper()))
    results["standard"] = state(quick_train((None, None), steps=10, settings=Settings.standard()))
    results["broken"] = state(quick_train(steps=7, out=folder / "b", on_step=ctrl_c_to_stop_at(3)))
    results["resumed"] = state(resume(folder / "b"))
    torch.save(results, folder / f"{rank}.pt")
