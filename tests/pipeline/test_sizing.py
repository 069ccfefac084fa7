import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from tests.support import settings
from tlm_jax.config import checking
from tlm_jax.pipeline import preparation, sizing
from tlm_jax.training.objective import Mix

OPEN = {"selection.top_k": None, "joint.rho1": None}


def top_k(options, queries):
    return sizing.with_top_k(options, queries).selection.top_k


def texts(count):
    return [f"text {number}" for number in range(count)]


def test_small_tasks_get_the_papers_large_values_and_large_tasks_small_ones():
    paper = settings("paper:sciie,small", OPEN)
    assert top_k(paper, texts(3219)) == 5000
    assert sizing.with_rho1(paper, 3219).joint.rho1 == 989
    cpu = settings("base")
    assert top_k(cpu, texts(200_000)) == 1
    assert sizing.with_rho1(cpu, 200_000).joint.rho1 == 3


def test_texts_that_differ_only_in_marks_are_one_query():
    found = settings("base", {"joint.steps": 1000, "joint.batch_size": 10})  # 6,400 passages
    assert top_k(found, texts(64) + [f"[[ {text.title()} ]]" for text in texts(64)]) == 100


def test_given_values_are_kept():
    found = settings("base", {"selection.top_k": 7, "joint.rho1": 0})
    assert top_k(found, texts(3)) == 7 and sizing.with_rho1(found, 3) == found


@given(st.integers(1000, 50_000), st.integers(1, 256), st.integers(1, 10**6))
def test_the_task_is_read_about_a_dozen_times_unless_a_bound_holds(steps, batch_size, rows):
    found = settings("base", {"joint.steps": steps, "joint.batch_size": batch_size})
    mix = Mix(sizing.with_rho1(found, rows).joint.rho1, 1)
    assert 3 <= mix.rho1 <= 999 and mix.count(0, steps) >= 11
    if 3 < mix.rho1 < 999 and rows >= batch_size:
        assert mix.count(0, steps) * batch_size / rows == pytest.approx(12, rel=0.15)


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
        return preparation.shared_records(checking.freeze(support.config(keys)), str(tmp_path))

    assert records(100) == records(101) != records(200)
