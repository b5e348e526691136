"""Two real processes on loopback, started by torchrun as docs/training.md does on Windows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gan_utils import load_generator
from tests.gan.small import QUICK, digit_networks

ROOT = Path(__file__).parents[2]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("distributed"),  # they share one run
    pytest.mark.skipif(
        not (torch.distributed.is_available() and torch.distributed.is_gloo_available()),
        reason="this build of PyTorch has no gloo",
    ),
]

TORCHRUN_WITHOUT_LIBUV = """
import torch.distributed

def refuse(store, *args, use_libuv=True, **kwargs):
    assert not use_libuv, "Windows builds of PyTorch have no libuv"
    start(store, *args, use_libuv=False, **kwargs)

start, torch.distributed.TCPStore.__init__ = torch.distributed.TCPStore.__init__, refuse
from torch.distributed.run import main
main()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def ranks(folder):
    page = (ROOT / "docs/training.md").read_text(encoding="utf-8")
    name, value, options = re.search(r'\$env:(\w+) = "(\w+)"\ntorchrun (.*) -m ', page).groups()
    variables = {name: value, "USE_LIBUV": "0"}  # 0 is the default on Windows
    if sys.platform != "win32":
        variables["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command = [sys.executable, "-c", TORCHRUN_WITHOUT_LIBUV, *options.split()]
    with subprocess.Popen(
        [*command, "-m", "tests.runs.rank", folder], cwd=ROOT, env=os.environ | variables
    ) as torchrun:
        try:
            assert torchrun.wait(timeout=400) == 0
        finally:
            torchrun.terminate()  # it then ends its two processes
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in "01"]


@pytest.mark.parametrize(
    "run", ["unbroken", "by_seconds", "paper", "standard", "broken", "resumed"]
)
def test_the_ranks_stay_identical(ranks, run):
    torch.testing.assert_close(ranks[0][run], ranks[1][run], rtol=0, atol=0)


def test_ctrl_c_on_one_rank_stops_both_and_they_resume_exactly(ranks):
    assert ranks[1]["broken"]["step"] == 3
    torch.testing.assert_close(ranks[0]["resumed"], ranks[0]["unbroken"], rtol=0, atol=0)


def test_rank_0_alone_writes(ranks, folder):
    assert not (folder / "run-of-rank-1").exists()
    written = load_generator(folder / "run-of-rank-0").state_dict()
    torch.testing.assert_close(written, ranks[1]["unbroken"]["generator"], rtol=0, atol=0)


@pytest.mark.parametrize("step", range(5))
def test_gradients_equal_one_process_s_on_the_joined_batch(ranks, step):
    traces = [rank["traced"][step] for rank in ranks]
    calls = traces[0]["calls"]  # generator, scores, perhaps the penalty, the generator's judge
    noise, both, *between, _ = (
        [trace["calls"][index]["input"] for trace in traces] for index in range(len(calls))
    )
    assert not torch.equal(*noise) and bool(between) == (step % QUICK.penalty_every == 0)
    generator, critic = (network.eval() for network in digit_networks())

    critic.load_state_dict(calls[1]["weights"])
    real, fake = (torch.cat([batch.chunk(2)[half] for batch in both]) for half in (0, 1))
    loss = critic(fake).mean() - critic(real).mean()
    if between:
        points = torch.cat(between[0]).requires_grad_()
        (slopes,) = torch.autograd.grad(critic(points).sum(), points, create_graph=True)
        loss = loss + QUICK.penalty_weight * (slopes.flatten(1).norm(dim=1) - 1).square().mean()
    expected = {"critic": torch.autograd.grad(loss, list(critic.parameters()))}

    generator.load_state_dict(calls[0]["weights"])
    critic.load_state_dict(calls[-1]["weights"])
    loss = -critic(generator(torch.cat(noise))).mean()
    expected["generator"] = torch.autograd.grad(loss, list(generator.parameters()))

    for trace in traces:
        torch.testing.assert_close(trace["gradients"], expected, rtol=1e-4, atol=1e-5)
