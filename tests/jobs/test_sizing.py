import json
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from tests.support import settings
from tlm_jax.jobs import preparation, setting_up, starting
from tlm_jax.model.timing import steps as timed_steps
from tlm_jax.network.training.objective import Turns
from tlm_jax.read.tasks.reading import Example
from tlm_jax.study import sweeps

OPEN = {"selection.top_k": None, "joint.rho1": None}


def top_k(options, queries):
    task = types.SimpleNamespace(splits={"train": [Example(text, None, "a") for text in queries]})
    return preparation.top_k(options, [task]).get("selection.top_k", options.selection.top_k)


def texts(count):
    return [f"text {number}" for number in range(count)]


def test_small_tasks_get_the_papers_large_values_and_large_tasks_small_ones():
    paper = settings("paper:sciie,small", OPEN)
    assert top_k(paper, texts(3219)) == 5000
    assert setting_up.with_rho1(paper, 3219).joint.rho1 == 989
    cpu = settings("base")
    assert top_k(cpu, texts(200_000)) == 1
    assert setting_up.with_rho1(cpu, 200_000).joint.rho1 == 3


def test_texts_that_differ_only_in_marks_are_one_query():
    found = settings("base", {"joint.steps": 1000, "joint.batch_size": 10})  # 6,400 passages
    assert top_k(found, texts(64) + [f"[[ {text.title()} ]]" for text in texts(64)]) == 100


def test_given_values_are_kept():
    found = settings("base", {"selection.top_k": 7, "joint.rho1": 0})
    assert top_k(found, texts(3)) == 7 and setting_up.with_rho1(found, 3) == found


@given(st.integers(1000, 50_000), st.integers(1, 256), st.integers(1, 10**6))
def test_the_task_is_read_about_a_dozen_times_unless_a_bound_holds(steps, batch_size, rows):
    found = settings("base", {"joint.steps": steps, "joint.batch_size": batch_size})
    turns = Turns(setting_up.with_rho1(found, rows).joint.rho1, 1)
    assert 3 <= turns.rho1 <= 999 and turns.count(0, steps) >= 11
    if 3 < turns.rho1 < 999 and rows >= batch_size:
        assert turns.count(0, steps) * batch_size / rows == pytest.approx(12, rel=0.15)


def test_a_run_settles_both_says_so_and_is_reused(index, task, tmp_path, caplog):
    keys = OPEN | {"index": index, "task.path": task, "joint.steps": 120, "joint.batch_size": 16}
    results = support.train(tmp_path, keys)
    stored = json.loads((tmp_path / "config.json").read_text())["joint"]["rho1"]
    assert "K=7" in caplog.text and f"ρ1 is {stored}," in caplog.text  # 614 passages, 90 texts
    assert 3 < stored < 9  # the task fills about two batches
    assert support.train(tmp_path, keys) == results


def test_a_sweep_shares_a_selection_only_between_runs_with_the_same_k(index, task, tmp_path):
    def records(steps):
        keys = OPEN | {"index": index, "task.path": task, "joint.steps": steps}
        return sweeps._shared_records(settings("base", support.TINY | keys), str(tmp_path))

    assert records(100) == records(101) != records(200)


@pytest.mark.parametrize(("given", "steps"), [({}, 200), ({"finetune.steps": 1000}, 1000)])
def test_the_finetune_recipe_makes_ten_passes_unless_steps_are_given(given, steps):
    options = starting.with_tuning(settings("finetune", given), None)
    train = types.SimpleNamespace(lengths=np.full(2560, 32))  # 20 batches of 32 rows of 128
    most = timed_steps.most_finetune_steps(
        options, [types.SimpleNamespace(splits={"train": train})]
    )
    assert min(options.finetune.steps, most) == steps
