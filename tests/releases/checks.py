"""What the quick and the heavy tests of released folders share."""

import json
from pathlib import Path

import pytest

import tlm_jax
from tests.releases import jobs
from tests.support import contents, read_jsonl

# Further steps on another CPU round otherwise. A default that differs moves them by over 1e-2.
AFTER_TRAINING = 1e-3


def each(table, releases=tuple(jobs.RELEASES)):
    """Runs a test for every `release`, and every `name` in that table of its jobs."""
    cases = [(its, name) for its in releases for name in getattr(jobs.RELEASES[its], table)]
    return pytest.mark.parametrize(("release", "name"), cases)


def read_json(*parts):
    return json.loads(Path(*parts).read_text())


def assert_same_predictions(found, wanted, tolerance):
    for row, wanted_row in zip(found, wanted, strict=True):
        assert row["probabilities"] == pytest.approx(wanted_row["probabilities"], abs=tolerance)
        if not wanted_row["probabilities"]:
            assert row["label"] == pytest.approx(wanted_row["label"], abs=tolerance)


def assert_ended_alike(run, twin, facts, keys):
    """Checks that `run` predicts as the release's `twin` did, with the same `keys` of results."""
    found = tlm_jax.load(run).predict(jobs.TEXTS)
    assert_same_predictions(found, facts["predictions"][twin], AFTER_TRAINING)
    results, wanted = (read_json(folder, "results.json") for folder in (run, twin))
    assert wanted.keys() <= results.keys()
    for key in keys:
        assert results[key] == pytest.approx(wanted[key], rel=1e-12), key


def assert_trained_alike(run, twin, facts):
    keys = ("dev", "test", "examples", "best_step", "tokens", "flops", "parameters")
    if "offsets" not in read_json(run, "results.json"):  # which the release did not fit
        assert_ended_alike(run, twin, facts, keys)
    losses, wanted = (
        [row["loss"] for row in read_jsonl(f"{folder}/metrics.jsonl")] for folder in (run, twin)
    )
    assert losses == pytest.approx(wanted, rel=AFTER_TRAINING)


def assert_continues(name, made, facts, command, caplog):
    """Runs the command of a stopped run again, which must end as the unbroken run did."""
    twin, stage, _ = made.stopped[name]
    command("main", *made.runs[twin], f"--workdir={name}")
    assert f"Continuing from {stage} step" in caplog.text
    assert_trained_alike(name, twin, facts)


def assert_sweep_finishes(made, facts, command):
    """Runs the command of half a sweep again, which must keep its cells and finish the rest."""
    finished = {path: path.read_bytes() for path in Path("sweep").glob("runs/*/*/results.json")}
    data = contents(Path("sweep/data"))
    assert len(finished) == 2
    command("sweep", *made.sweep, "--workdir=sweep")
    assert all(path.read_bytes() == before for path, before in finished.items())
    assert contents(Path("sweep/data")) == data
    assert sorted(map(str, Path("sweep").glob("runs/*/*"))) == sorted(facts["sweep"])
    for run, wanted in facts["sweep"].items():
        found = read_jsonl(f"{run}/dev_predictions.jsonl")[:2]
        assert_same_predictions(found, wanted, AFTER_TRAINING)
