"""What later releases left half-finished continues to the results that they gave."""

from unittest import mock

import pytest

import tlm_jax
from tests.pretending import pretend
from tests.releases import checks, jobs
from tests.releases.checks import each, read_json
from tests.releases.conftest import command, facts, folders, made, unpacked  # noqa: F401
from tlm_jax.model.timing.budget import Budget

# ruff: noqa: F811

LATER = [release for release in jobs.RELEASES if release != "v1"]


@each("stopped", LATER)
def test_a_stopped_run_ends_as_the_unbroken_one_did(folders, made, facts, command, caplog, name):
    checks.assert_continues(name, made, facts, command, caplog)


@pytest.mark.parametrize("release", LATER)
def test_half_a_sweep_keeps_its_cells_and_finishes_the_rest(folders, made, facts, command):
    checks.assert_sweep_finishes(made, facts, command)


def continue_fit(name, made, command):
    """Runs a killed fit's command again, and returns the name of the fit that was not killed."""
    twin, _ = made.killed_fits[name]
    # No time passed for the twin, so none is charged for the steps before the kill.
    with pretend(jobs.STEP_SECONDS), mock.patch.object(Budget, "set_spent"):
        command("fit", *made.fits[twin], f"--workdir={name}")
    return twin


@pytest.mark.parametrize("release", LATER)
def test_a_fit_stopped_in_training_gets_the_unbroken_ones_network(folders, made, command, caplog):
    twin = continue_fit("fit_in_training", made, command)
    assert "Continuing from joint step" in caplog.text
    # The release had not stored its linear model, so the blend gets one that reads tokens.
    runs = ("fit_in_training", twin)
    results, wanted = (read_json(run, "results.json") for run in runs)
    for key in ("network", "baseline", "best_step", "tokens", "flops", "choice"):
        assert results[key] == pytest.approx(wanted[key]), key
    networks = (tlm_jax.load(f"{run}/checkpoints/finetune/{wanted['best_step']}") for run in runs)
    found, theirs = (network.predict(jobs.TEXTS) for network in networks)
    checks.assert_same_predictions(found, theirs, checks.AFTER_TRAINING)


@pytest.mark.parametrize("release", LATER)
def test_a_fit_stopped_before_its_network_keeps_its_linear_model(folders, made, command):
    """The network is yet to be planned, so it may differ from the release's."""
    twin = continue_fit("fit_before_network", made, command)
    results, wanted = (read_json(run, "results.json") for run in ("fit_before_network", twin))
    assert results["network"] and results["examples"] == wanted["examples"]
    assert results["baseline"] == pytest.approx(wanted["baseline"])
    assert tlm_jax.load("fit_before_network").predict(jobs.TEXTS[:1])[0]["label"] == "sea"


@pytest.mark.parametrize("release", LATER)
def test_a_stopped_fit_with_no_network_ends_as_the_unbroken_one(folders, made, facts, command):
    twin = continue_fit("fit_before_choice", made, command)
    checks.assert_ended_alike("fit_before_choice", twin, facts, ("dev", "test", "examples"))
