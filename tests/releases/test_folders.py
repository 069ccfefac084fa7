"""What a release has stored opens whole, and continues to the results that the release gave."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn import base

import tlm_jax
from tests import support
from tests.releases import checks, jobs
from tests.releases.checks import assert_same_predictions, each
from tests.support import contents
from tlm_jax.cli import summaries
from tlm_jax.config import checking
from tlm_jax.config.schema import Settings
from tlm_jax.model.runs import run as runs
from tlm_jax.read import selected
from tlm_jax.records import store, writing
from tlm_jax.records.store import Records
from tlm_jax.select import selection
from tlm_jax.select.index import Index
from tlm_jax.store import artifacts, migrations

format_1 = pytest.mark.parametrize("release", ["v1"])


def test_the_fixtures_name_no_machine(folders):
    for name, data in contents(folders).items():
        assert not any(root in data for root in (b"/tmp/", b"/home/", b"/Users/")), name


@each("models")
def test_a_released_model_predicts_as_it_did(folders, made, facts, name):
    found = tlm_jax.load(name).predict(made.models[name])
    wanted = facts["predictions"][name]
    assert_same_predictions(found, wanted, 1e-5)
    with pytest.raises(AssertionError):  # the answers depend on the text, or this shows little
        assert_same_predictions(found[:1], found[1:2], 1e-2)
    if wanted[0]["probabilities"]:
        assert [row["label"] for row in found] == [row["label"] for row in wanted]


@pytest.mark.parametrize("release", ["v2"])
def test_a_linear_model_of_raw_text_is_refused_by_an_export(folders, made, command):
    pytest.importorskip("onnxruntime")
    for name in ("fit_linear", "fit_blend"):
        with pytest.raises(tlm_jax.TlmError, match=r"reads raw text.*again with --overwrite"):
            tlm_jax.export_onnx(name, "onnx")
    facts = tlm_jax.export_onnx("fit_blend", "onnx", member="network")
    results = json.loads(Path("fit_blend/results.json").read_text())
    assert facts["dev"] == pytest.approx(results["network"]["dev"], abs=0.01)


@each("estimators")
def test_a_released_pickle_predicts_as_it_did(folders, made, facts, name):
    estimator = pickle.loads(Path(name).read_bytes())
    class_name, minutes = made.estimators[name]
    assert type(estimator) is getattr(tlm_jax, class_name)
    assert base.clone(estimator).minutes == minutes
    for copy in (estimator, pickle.loads(pickle.dumps(estimator))):
        found = jobs.estimates(copy)
        for method, wanted in facts["estimates"][name].items():
            assert np.array(found[method]) == pytest.approx(np.array(wanted), abs=1e-5)


@each("own_tasks")
def test_a_released_run_scores_its_own_task_as_it_did(folders, made, facts, command, capsys, name):
    command("evaluate", f"--run={name}", f"--task={made.own_tasks[name]}", "--json")
    found, wanted = json.loads(capsys.readouterr().out), facts["evaluations"][name]
    assert (found["split"], found["examples"]) == (wanted["split"], wanted["examples"])
    assert found["scores"] == pytest.approx(wanted["scores"], abs=1e-3)


@each("commands")
def test_the_command_that_made_a_folder_reuses_it(folders, made, command, name):
    before = contents(folders)
    command(*made.commands[name])
    assert contents(folders) == before


@each("data_steps")
def test_an_unfinished_data_step_ends_as_the_finished_one(folders, made, command, name):
    command(*made.data_steps[name], f"--out=unfinished_{name}")
    found, wanted = (
        json.loads(Path(folder, "manifest.json").read_text())
        for folder in (f"unfinished_{name}", name)
    )
    assert found["finished"]
    for key in ("fingerprint", "settings"):
        assert found[key] == wanted[key]
    for task_name, task in wanted["counts"].get("tasks", {}).items():
        reading = found["counts"]["tasks"][task_name].pop("reading")
        stored = task.pop("reading", {"reader_version": 1})  # format 1 has none
        assert migrations.migrated("reading", 1, stored).items() <= reading.items()
    assert wanted["counts"].items() <= found["counts"].items()


@format_1
def test_a_released_index_keeps_its_analyser_and_gains_checksums_by_appending(folders):
    table = Path("index/analyser.bin").read_bytes()
    Path("more.txt").write_text("ไม่ดีเลย 🍕\n")
    tlm_jax.build_index("more.txt", "index", append=True)
    opened = Index("index")
    assert Path("index/analyser.bin").read_bytes() == table
    assert opened.analyser.words("ไม่ดีเลย 🍕") == ["ไม่ดีเลย"]
    assert opened.shards[-1].terms == 1
    support.flip(Path("index/shards", f"{opened.shards[0].name}.arrow"))
    with pytest.raises(tlm_jax.TlmError, match="checksum does not match"):
        opened.segments(0)


def without_each_key(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        if isinstance(value, dict):
            yield {k: v for k, v in value.items() if k != key}
        for inner in without_each_key(value[key]) if isinstance(value[key], dict | list) else ():
            copy = value.copy()
            copy[key] = inner
            yield copy


USES = {
    "index": lambda: list(Index("index").texts()),
    "selection": lambda: (
        list(selected.open_selected(["selection"], None).texts()),
        selection.summary(artifacts.load("selection", selected.FORMAT)),
    ),
    "records": lambda: (
        Records("records").tasks,
        writing.summary(artifacts.load("records", store.FORMAT)),
    ),
    "modern": lambda: summaries.of_networks(artifacts.load("modern", runs.FORMAT).counts),
}


@format_1  # later manifests have a checksum, which any missing key breaks
@pytest.mark.parametrize("name", USES)
def test_a_released_manifest_that_lacks_a_key_is_refused_or_does_without(folders, name):
    path, refused = Path(name, "manifest.json"), 0
    for manifest in without_each_key(json.loads(path.read_text())):
        path.write_text(json.dumps(manifest))
        try:
            USES[name]()
        except tlm_jax.TlmError as error:
            assert str(folders / path) in str(error)
            refused += 1
    assert refused > 10


def test_a_released_folder_feeds_the_next_step(folders):
    settings = json.loads(Path("selection/manifest.json").read_text())["settings"]
    keys = {key: settings[key] for key in ("top_k", "method", "queries", "overlap_words")}
    tlm_jax.select_data("index", "topics", "again", **keys)
    assert support.selected_rows(Path("again")) == support.selected_rows(Path("selection"))
    config = tlm_jax.load_config("cpu", {"vocabulary.name": "records"})
    tlm_jax.write_records("topics", config, "records_again", selection="selection")
    for path in Path("records").rglob("*.tfrecord"):
        assert Path("records_again", *path.parts[1:]).read_bytes() == path.read_bytes()
    Records("records").verify()


@each("stopped", ["v1"])  # tests/system/test_releases.py has those of later releases
def test_a_stopped_run_ends_as_the_unbroken_one_did(folders, made, facts, command, caplog, name):
    checks.assert_continues(name, made, facts, command, caplog)


@format_1
def test_half_a_sweep_keeps_its_cells_and_finishes_the_rest(folders, made, facts, command):
    checks.assert_sweep_finishes(made, facts, command)


def test_a_released_run_is_scored_reported_and_exported(folders, made, facts, command, capsys):
    shutil.rmtree("modern/records")
    command("evaluate", "--run=modern", "--task=tickets.csv", "--json")
    results = json.loads(Path("modern/results.json").read_text())
    assert json.loads(capsys.readouterr().out)["scores"] == pytest.approx(results["test_scores"])
    for run in sorted({"modern", "several", "fit_blend"} & made.commands.keys()):
        Path(run, "report.html").unlink()
        command("report", f"--run={run}")
        assert "<h1>" in Path(run, "report.html").read_text()
    command("export_hf", "--run=bert", "--out=exported")
    found = tlm_jax.load("exported").predict(jobs.TEXTS)
    assert_same_predictions(found, facts["predictions"]["bert"], 1e-5)


@format_1
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*jobs.MODERN, "--config.joint.rho2=3"], "joint.rho2 was 20.0, and is now 3.0."),
        ([*jobs.MODERN, "--config.vocabulary.size=99"], "vocabulary was 4096 trained pieces"),
    ],
)
def test_another_value_is_refused(folders, command, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        command("main", *flags, "--workdir=in_joint")
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("release", ["v2"])
def test_another_recipe_is_refused(folders, command, capsys):
    with pytest.raises(SystemExit, match="2"):
        command("main", "--config=base", *jobs.MODERN[1:], "--workdir=in_joint")
    assert "model.heads was 4, and is now 2" in capsys.readouterr().err


@format_1
def test_the_migrations_give_an_old_run_every_key_that_a_run_remembers(folders):
    wanted = set(filter(checking.is_remembered, checking.values_of(Settings())))
    assert wanted <= runs.Run("modern").config.keys()
