"""The watchdog's time is its count of ticks, so these tests wait for nothing."""

import threading

import jax
import pytest

from tests import support
from tlm_jax.network.runtime import mesh, watchdog
from tlm_jax.network.training import checkpoints, evaluation, step


def wait(guard, minutes):
    """The first complaint in so many minutes, if there is one."""
    ticks = round(60 * minutes / watchdog._TICK_SECONDS)
    return next(filter(None, (guard._tick() for _ in range(ticks))), None)


def test_only_work_that_outlasts_its_limit_is_a_stall():
    guard = watchdog.Watchdog(2)
    assert wait(guard, 600) is None  # the data steps come before any limit
    for number in range(3):
        guard.expect(f"step {number}")
        assert wait(guard, 1.9) is None
    assert "waited 2 minutes for step 2" in wait(guard, 0.2)
    guard.expect("saving", slow=True)
    assert wait(guard, 61) is None
    assert "waited 62 minutes for saving" in wait(guard, 2)


@pytest.mark.parametrize(("processes", "minutes", "threads"), [(2, 1, 1), (2, 0, 0), (1, 1, 0)])
def test_it_runs_only_where_there_is_somebody_to_wait_for(monkeypatch, processes, minutes, threads):
    grid = mesh.data_parallel(jax.devices()[:1])
    monkeypatch.setattr(jax, "process_count", lambda: processes)
    before = set(threading.enumerate())
    with watchdog.watching(minutes, grid):
        started = set(threading.enumerate()) - before
    assert len(started) == threads
    for thread in started:
        thread.join()


def test_a_run_compiles_scores_and_saves_as_slow_work(monkeypatch, records, tmp_path):
    allowed = []
    expect = watchdog.Watchdog.expect

    def recorded(self, work, *, slow=False):
        allowed.append(slow)
        expect(self, work, slow=slow)

    seen = {}

    def spy_on(owner, name):
        original = getattr(owner, name)

        def spy(*arguments, **options):
            seen.setdefault(name, set()).add(allowed[-1])
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, spy)

    monkeypatch.setattr(watchdog.Watchdog, "expect", recorded)
    spy_on(step.Stepper, "_start")
    spy_on(step, "gradients")  # called only while a step is traced
    spy_on(evaluation.Evaluator, "outputs")
    for name in ("save", "close", "check"):
        spy_on(checkpoints.Checkpoints, name)
    support.train(tmp_path, {"records": records})
    assert seen.pop("check") == {False}  # between steps
    assert seen == {name: {True} for name in ("_start", "gradients", "outputs", "save", "close")}
