"""The budget's arithmetic, on a clock that the test moves."""

import types
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from tests.model.linear.test_linear_sizing import SCHEME, splits_of
from tlm_jax.config import checking, settling
from tlm_jax.jobs import setting_up, starting
from tlm_jax.model.scoring.split import Origin, TaskData
from tlm_jax.model.timing import sizes
from tlm_jax.model.timing.budget import Budget
from tlm_jax.model.timing.machine import Machine
from tlm_jax.network.spec import Execution
from tlm_jax.network.training import stages
from tlm_jax.store import clock


@pytest.fixture(autouse=True)
def standing_clock():
    with mock.patch.object(clock, "now", lambda: 0.0):
        yield


def budget_of(minutes, slowness=1.0):
    budget = Budget(None, 60 * minutes, 0.0, {})
    budget.machine = Machine(slowness, slowness, 6e10 / slowness)
    return budget


def tasks_of(rows, tokens):
    """One task as it is read, and as its records have it."""
    splits = splits_of(rows, "word" * tokens)
    lengths = {n: types.SimpleNamespace(lengths=np.full(len(s), tokens)) for n, s in splits.items()}
    read = TaskData("task", Origin(), splits, None, None)
    return [read], [types.SimpleNamespace(scheme=SCHEME, splits=lengths)]


def with_values(settings, values):
    return settling.settled(checking.with_values(settings, values))


@given(
    st.sampled_from(["fit", "quick", "cpu", "base"]),
    st.sampled_from([50, 3000, 40_000]),
    st.sampled_from([3, 40, 900]),
    st.sampled_from([0, 10**4, 3 * 10**8, 160 * 10**9]),
    st.floats(1, 600),
    st.floats(0.3, 5),
)
def test_any_job_gets_a_config_that_holds_together(
    recipe, rows, tokens, corpus_bytes, minutes, slowness
):
    asked = support.settings(recipe, {"minutes": minutes})
    budget = budget_of(minutes, slowness)
    tasks, records = tasks_of(rows, tokens)
    data, values = sizes.of_data(asked, None, tasks, corpus_bytes, False, budget)
    if not data["has_network"]:
        return
    settings = with_values(asked, values)
    budget.set_spent(15 * minutes)
    training, values = sizes.of_training(settings, None, tasks, records, budget)
    settings = with_values(settings, values)
    assert data["corpus_bytes"] < 7e6 * 60 * minutes / slowness  # a quarter, at 25 MB a second
    assert (training["finetune_share"] == 1) == (settings.joint.steps == 0)
    assert corpus_bytes or not settings.uses_external
    assert recipe == "fit" or (settings.model, settings.rows) == (asked.model, asked.rows)


@given(st.floats(3, 120), st.floats(0.01, 0.3), st.floats(0.5, 2), st.floats(0.7, 1.5))
def test_the_stages_fill_the_minutes_and_end_within_them(minutes, a_step, dearer, surprise):
    """The joint stage is `surprise` times as slow as it was timed, and fine-tuning makes up."""
    settings = support.settings("fit", {"minutes": minutes, "joint.rho1": 3, "finetune.passes": 0})
    budget = budget_of(minutes)
    budget.choices["training"] = {"finetune_share": 0.45}
    _, records = tasks_of(1000, 20)
    setup = setting_up.assumed(starting.spec_for(settings, 100, None), Execution(), 2)
    joint, finetune = stages.of(settings, setup)

    budget.set_spent(30)
    steps, *_ = sizes.of_stage(settings, joint, records, {None: a_step, 0: dearer * a_step}, budget)
    joint_seconds = steps * a_step * (3 + dearer) / 4
    assert 0.4 < joint_seconds / (60 * minutes - 30) < 0.55
    budget.set_spent(30 + surprise * joint_seconds + 12)
    steps, *_ = sizes.of_stage(settings, finetune, records, {0: a_step}, budget)
    ended = budget.spent() + steps * a_step + 9  # the 12 and the 9 compile and conclude
    assert 0.93 * 60 * minutes < ended < 60 * minutes


@pytest.mark.parametrize("steps", [3000, 9000])
def test_the_joint_stage_makes_a_dozen_passes_whatever_its_real_speed(steps):
    settings = checking.with_values(support.settings("fit"), {"joint.rho1": 3})
    budget = budget_of(10)
    budget.choices["training"] = {"task_rows": 32 * 20}
    setup = setting_up.assumed(starting.spec_for(settings, 100, None), Execution(), 2)
    joint, finetune = stages.of(settings, setup)
    rho1 = sizes.timed_rho1(settings, joint, steps, budget)["joint.rho1"]
    assert steps / (rho1 + 1) / 20 == pytest.approx(12, rel=0.15)
    assert not sizes.timed_rho1(settings, finetune, steps, budget)


def test_the_minutes_that_a_refusal_asks_for_are_enough(caplog):
    tasks, _ = tasks_of(40_000, 40)
    settings = support.settings("fit")
    assert not sizes.of_data(settings, None, tasks, 0, False, budget_of(1))[0]["has_network"]
    needed = int(caplog.text.rstrip(".\n").rpartition(" ")[2])
    assert sizes.of_data(settings, None, tasks, 0, False, budget_of(needed))[0]["has_network"]


def test_a_task_too_large_to_learn_in_the_time_gets_most_tokens_and_no_adversary():
    def values(rows):
        tasks, records = tasks_of(rows, 256)
        return sizes.of_training(support.settings("fit"), None, tasks, records, budget_of(9))[1]

    small, large = values(200), values(60_000)
    assert small["finetune.adversarial"] and small["joint.rho1"] > 4
    assert large["finetune.adversarial"] == 0 and large["joint.rho1"] == 1


def test_a_value_that_is_given_is_not_sized():
    settings = support.settings("fit", {"model.width": 64, "vocabulary.size": 999})
    tasks, records = tasks_of(3000, 40)
    values = sizes.of_data(settings, None, tasks, 10**8, False, budget_of(60))[1]
    values |= sizes.of_training(settings, None, tasks, records, budget_of(60))[1]
    assert "model.layers" in values and values.keys().isdisjoint(settings.given)
