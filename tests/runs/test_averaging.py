from dataclasses import replace

import pytest
import torch

from gan_utils import load_generator
from tests.gan.small import QUICK, assert_same_run, ctrl_c_to_stop_at, quick_train, resume

HALF = replace(QUICK, averaging=0.5)


def test_the_generator_ends_as_its_mean_over_the_last_steps(tmp_path):
    states = []

    def note(run):
        states.append({name: value.clone() for name, value in run.generator.state_dict().items()})

    plain = quick_train(steps=8, on_step=note)
    averaged = quick_train(steps=8, settings=HALF, out=tmp_path)

    expected = {
        name: sum(state[name] for state in states[4:]) / 4 if last.is_floating_point() else last
        for name, last in states[-1].items()
    }
    torch.testing.assert_close(averaged.generator.state_dict(), expected)
    torch.testing.assert_close(load_generator(tmp_path).state_dict(), expected)
    torch.testing.assert_close(averaged.critic.state_dict(), plain.critic.state_dict())


@pytest.mark.parametrize("stop", [2, 5, 7])
def test_a_resumed_run_keeps_its_average(tmp_path, stop):
    quick_train(steps=8, settings=HALF, out=tmp_path, on_step=ctrl_c_to_stop_at(stop))
    assert_same_run(resume(tmp_path), quick_train(steps=8, settings=HALF))


@pytest.mark.parametrize("stop", [7, 8])
def test_a_larger_budget_starts_a_new_average(tmp_path, stop):
    quick_train(steps=8, settings=HALF, out=tmp_path, on_step=ctrl_c_to_stop_at(stop))
    resume(tmp_path, steps=20, on_step=ctrl_c_to_stop_at(13))
    assert torch.load(tmp_path / "checkpoint.pt", weights_only=True)["average"]["steps"] == 3
