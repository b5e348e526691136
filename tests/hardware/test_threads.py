"""Small work gets one thread, and a number that the user chose is kept."""

import subprocess
import sys

import pytest
import torch
from torch import nn

from gan_utils import Settings
from gan_utils.course import lesson, start_lesson
from gan_utils.hardware import threads
from tests.gan.small import own_networks, quick_train

CORES, DEFAULT = 4, 3  # as on a Mac, where PyTorch leaves the slow cores out


@pytest.fixture(autouse=True)
def count(monkeypatch):
    """A machine on which nothing was set. The real number of threads does not change."""
    count = [DEFAULT]
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(lesson, "_current", None)
    monkeypatch.setattr(threads, "_is_settled", False)
    monkeypatch.setattr(threads, "_default_count", lambda: DEFAULT)
    monkeypatch.setattr(torch, "get_num_interop_threads", lambda: CORES)
    monkeypatch.setattr(torch, "get_num_threads", lambda: count[-1])
    monkeypatch.setattr(torch, "set_num_threads", count.append)
    return count


def threads_in_training(*arguments, **options):
    before, seen = torch.get_num_threads(), []
    quick_train(
        *arguments, steps=1, on_step=lambda _: seen.append(torch.get_num_threads()), **options
    )
    assert torch.get_num_threads() == before
    return seen[0]


@pytest.mark.parametrize("default", [DEFAULT, CORES])
@pytest.mark.parametrize("settings", [Settings(), Settings.standard()])
def test_the_package_s_networks_train_on_one_thread(count, default, settings):
    count.append(default)
    assert threads_in_training((None, None), settings=settings) == 1


def test_the_caller_s_number_comes_back_after_an_error():
    with pytest.raises(ZeroDivisionError):
        quick_train(steps=1, on_step=lambda _: 1 / 0)
    assert torch.get_num_threads() == DEFAULT


@pytest.mark.parametrize("how", ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "set_num_threads"])
def test_a_chosen_number_is_kept(monkeypatch, how):
    if how == "set_num_threads":
        torch.set_num_threads(2)
    else:
        monkeypatch.setenv(how, str(DEFAULT))
    chosen = torch.get_num_threads()
    assert threads_in_training() == chosen
    start_lesson("12")
    assert torch.get_num_threads() == chosen


def test_in_a_lesson_train_uses_the_same_threads_as_the_learner_s_loop():
    start_lesson("12")
    assert torch.get_num_threads() == threads_in_training() == 1
    torch.set_num_threads(DEFAULT)
    start_lesson("12")
    assert torch.get_num_threads() == threads_in_training() == DEFAULT


@pytest.mark.parametrize(
    "layer", [nn.Linear(800, 800), nn.Conv2d(64, 64, 4), nn.LSTM(99, 99), nn.LazyLinear(1)], ids=str
)
def test_large_networks_keep_their_threads(layer):
    with threads.threads_for([nn.Sequential(layer)], 64):
        assert torch.get_num_threads() == DEFAULT


def test_large_batches_keep_their_threads():
    options = {"settings": Settings(batch_size=30_000)}
    assert threads_in_training(own_networks(), torch.randn(9, 5), **options) == DEFAULT


@pytest.mark.slow
def test_a_real_process_knows_its_default_and_goes_back_to_it():
    script = """
import torch
from gan_utils.hardware import threads
default = torch.get_num_threads()
with threads.threads_for([torch.nn.Linear(2, 2)], 8):
    assert torch.get_num_threads() == 1
assert torch.get_num_threads() == default
torch.set_num_threads(default + 100)
with threads.threads_for([torch.nn.Linear(2, 2)], 8):
    assert torch.get_num_threads() == default + 100
assert threads._default_count() == default
"""
    subprocess.run([sys.executable, "-c", script], check=True)
