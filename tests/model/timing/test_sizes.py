"""The budget's arithmetic, on a clock that the test moves."""

import re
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
from tlm_jax.model.timing import steps as timed_steps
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
    machine = Machine(slowness, slowness, 6e10 / slowness)
    return Budget(None, 60 * minutes, 0.0, lambda: machine, {})


def on_chips(minutes, chips):
    machine = Machine(1.0, 0.4, chips * 1e14, True, chips)
    return Budget(None, 60 * minutes, 0.0, lambda: machine, {})


def stages_of(settings):
    setup = setting_up.assumed(starting.spec_for(settings, 100, None), Execution(), 2)
    return stages.of(settings, setup)


def steps_of(settings, stage, *arguments):
    return timed_steps.of_stage(settings, stage, *arguments)[1][f"{stage.name}.steps"]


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
    training, values = sizes.of_training(settings, None, tasks, records, corpus_bytes // 4, budget)
    settings = with_values(settings, values)
    assert data["corpus_bytes"] < 7e6 * 60 * minutes / slowness  # a quarter, at 25 MB a second
    assert (training["finetune_share"] == 1) == (settings.joint.steps == 0)
    assert corpus_bytes or not settings.uses_external
    assert recipe != "base" or (settings.model, settings.rows) == (asked.model, asked.rows)


@given(st.floats(3, 120), st.floats(0.01, 0.3), st.floats(0.5, 2), st.floats(0.7, 1.5))
def test_the_stages_fill_the_minutes_and_end_within_them(minutes, a_step, dearer, surprise):
    """The joint stage is `surprise` times as slow as it was timed, and fine-tuning makes up."""
    settings = support.settings("fit", {"minutes": minutes, "joint.rho1": 3, "finetune.passes": 0})
    budget = budget_of(minutes)
    budget.choices["training"] = {"finetune_share": 0.45}
    _, records = tasks_of(40_000, 900)
    records[0].splits |= {name: tasks_of(1000, 20)[1][0].splits[name] for name in ("dev",)}
    joint, finetune = stages_of(settings)

    budget.set_spent(30)
    steps = steps_of(settings, joint, records, {None: a_step, 0: dearer * a_step}, budget)
    joint_seconds = steps * a_step * (3 + dearer) / 4
    assert 0.4 < joint_seconds / (60 * minutes - 30) < 0.55
    budget.set_spent(30 + surprise * joint_seconds + 12)
    steps = steps_of(settings, finetune, records, {0: a_step}, budget)
    ended = budget.spent() + steps * a_step + 13  # the 12 and the 13 compile and conclude
    assert 0.93 * 60 * minutes < ended < 60 * minutes


@pytest.mark.parametrize("steps", [3000, 9000])
def test_the_joint_stage_makes_a_dozen_passes_whatever_its_real_speed(steps):
    settings = checking.with_values(support.settings("fit"), {"joint.rho1": 3})
    budget = budget_of(10)
    budget.choices["training"] = {"task_rows": 32 * 20}
    joint, finetune = stages_of(settings)
    rho1 = timed_steps._timed_rho1(settings, joint, steps, budget)["joint.rho1"]
    assert steps / (rho1 + 1) / 20 == pytest.approx(12, rel=0.15)
    assert not timed_steps._timed_rho1(settings, finetune, steps, budget)


def test_the_minutes_that_a_refusal_asks_for_are_enough(caplog):
    tasks, _ = tasks_of(40_000, 40)
    settings = support.settings("fit")
    assert not sizes.of_data(settings, None, tasks, 0, False, budget_of(1))[0]["has_network"]
    needed = int(caplog.text.rstrip(".\n").rpartition(" ")[2])
    assert sizes.of_data(settings, None, tasks, 0, False, budget_of(needed))[0]["has_network"]


def test_a_task_too_large_to_learn_in_the_time_gets_most_tokens_and_no_adversary():
    def values(rows):
        tasks, records = tasks_of(rows, 256)
        settings = support.settings("fit")
        return sizes.of_training(settings, None, tasks, records, 10**8, budget_of(9))[1]

    small, large = values(200), values(60_000)
    assert small["finetune.adversarial"] and small["joint.rho1"] > 4
    assert large["finetune.adversarial"] == 0 and large["joint.rho1"] == 1


def test_a_value_that_is_given_is_not_sized():
    settings = support.settings("fit", {"model.width": 64, "vocabulary.size": 999})
    tasks, records = tasks_of(3000, 40)
    values = sizes.of_data(settings, None, tasks, 10**8, False, budget_of(60))[1]
    values |= sizes.of_training(settings, None, tasks, records, 10**8, budget_of(60))[1]
    assert "model.layers" in values and values.keys().isdisjoint(settings.given)


def sized(budget, selected_tokens):
    """The settings of a job of 3,000 texts of 40 tokens, once its records have been written."""
    tasks, records = tasks_of(3000, 40)
    settings = support.settings("fit", {"selection.method": "bm25" if selected_tokens else "none"})
    choice, values = sizes.of_training(settings, None, tasks, records, selected_tokens, budget)
    budget.choices["training"] = choice
    return with_values(settings, values), records


@given(st.floats(5, 1440), st.sampled_from([1, 4, 6, 8, 256]))
def test_an_accelerator_gets_sizes_that_its_kernels_and_its_devices_divide(minutes, chips):
    settings, _ = sized(on_chips(minutes, chips), 4 * 10**10)
    assert settings.model.width % 128 == 0 and settings.model.width == 64 * settings.model.heads
    assert all(length % 128 == 0 for length in settings.lengths.values())
    assert settings.joint.batch_size % chips == 0


def test_a_small_corpus_gets_a_smaller_network_than_the_minutes_would_buy():
    widths = [sized(on_chips(60, 8), tokens)[0].model.width for tokens in (0, 10**7, 10**10)]
    assert widths[0] == 128 < widths[1] < widths[2]


@given(st.floats(5, 600), st.sampled_from([0, 10**6, 10**8]))
def test_a_fast_device_makes_only_so_many_passes(minutes, selected_tokens):
    budget = on_chips(minutes, 1)
    settings, records = sized(budget, selected_tokens)
    joint, finetune = stages_of(settings)
    times = dict.fromkeys(joint.sources, 1e-4)
    values = timed_steps.of_stage(settings, joint, records, times, budget)[1]
    values["finetune.steps"] = steps_of(settings, finetune, records, {0: 1e-4}, budget)
    joint, finetune = stages_of(with_values(settings, values))
    assert 9 < finetune.tokens(0) / 120_000 <= 10
    if selected_tokens:
        assert 30 < joint.tokens(None) / selected_tokens < 41 and 4 < joint.tokens(0) / 120_000 < 41
    else:
        assert joint.options.steps == pytest.approx(40 * 120_000 / 16 / 128, rel=0.01)


def test_a_job_that_will_end_early_says_so(caplog):
    budget = on_chips(30, 1)
    settings, records = sized(budget, 0)
    steps_of(settings, stages_of(settings)[1], records, {0: 1.0}, budget)
    steps_of(settings, stages_of(settings)[1], records, {0: 2.0}, budget)
    assert caplog.text.count("cannot use all of the minutes") == 1
    early = float(re.search(r"about (\S+) minutes early", caplog.text)[1])
    assert 8 < early < 30 - 1170 / 60  # ten passes take so many steps
