"""What a release has stored opens whole, and continues to the results that the release gave."""

import json
import shutil
from pathlib import Path

import pytest

import tlm_jax
from tests import support
from tests.releases import jobs
from tests.support import contents, read_jsonl
from tlm_jax.commands import train
from tlm_jax.io import artifacts
from tlm_jax.readers import selected
from tlm_jax.records import store, writing
from tlm_jax.records.store import Records
from tlm_jax.retrieval import selection
from tlm_jax.retrieval.index import Index
from tlm_jax.runs import run_folder

# Further steps on another CPU round otherwise. A default that differs moves them by over 1e-2.
AFTER_TRAINING = 1e-3


def assert_same_predictions(found, wanted, tolerance):
    for row, wanted_row in zip(found, wanted, strict=True):
        assert row["probabilities"] == pytest.approx(wanted_row["probabilities"], abs=tolerance)
        if not wanted_row["probabilities"]:
            assert row["label"] == pytest.approx(wanted_row["label"], abs=tolerance)


def test_the_fixtures_name_no_machine(folders):
    for name, data in contents(folders).items():
        assert not any(root in data for root in (b"/tmp/", b"/home/", b"/Users/")), name


@pytest.mark.parametrize("model", jobs.MODELS)
def test_a_released_model_predicts_as_it_did(folders, facts, model):
    found = tlm_jax.load(model).predict(jobs.MODELS[model])
    assert_same_predictions(found, facts["predictions"][model], 1e-5)
    with pytest.raises(AssertionError):  # the answers depend on the text, or this shows little
        assert_same_predictions(found[:1], found[1:2], 1e-2)
    if model != "several/tasks/likeness":
        assert [row["label"] for row in found] == [r["label"] for r in facts["predictions"][model]]


def test_the_commands_that_made_the_folders_reuse_them(folders, command):
    before = contents(folders)
    for name, arguments in jobs.DATA_STEPS.items():
        command(*arguments, f"--out={name}")
    for name, flags in jobs.RUNS.items():
        command("main", *flags, f"--workdir={name}")
    assert contents(folders) == before


@pytest.mark.parametrize("name", jobs.DATA_STEPS)
def test_an_unfinished_data_step_ends_as_the_finished_one(folders, command, name):
    command(*jobs.DATA_STEPS[name], f"--out=unfinished_{name}")
    found, wanted = (
        json.loads(Path(folder, "manifest.json").read_text())
        for folder in (f"unfinished_{name}", name)
    )
    assert found["finished"]
    for key in ("fingerprint", "settings"):
        assert found[key] == wanted[key]
    for task in found["counts"].get("tasks", {}).values():
        assert task.pop("reading")["reader_version"] == 1
    assert wanted["counts"].items() <= found["counts"].items()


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
    "modern": lambda: train.results_table(artifacts.load("modern", run_folder.FORMAT).counts),
}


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


@pytest.mark.parametrize("name", jobs.STOPPED)
def test_a_stopped_run_ends_as_the_unbroken_one_did(folders, facts, command, caplog, name):
    twin, stage, _ = jobs.STOPPED[name]
    command("main", *jobs.RUNS[twin], f"--workdir={name}")
    assert f"Continuing from {stage} step" in caplog.text
    found = tlm_jax.load(name).predict(jobs.TEXTS)
    assert_same_predictions(found, facts["predictions"][twin], AFTER_TRAINING)
    losses, wanted = (
        [r["loss"] for r in read_jsonl(f"{run}/metrics.jsonl")] for run in (name, twin)
    )
    assert losses == pytest.approx(wanted, rel=AFTER_TRAINING)
    results, wanted = (json.loads(Path(run, "results.json").read_text()) for run in (name, twin))
    assert wanted.keys() <= results.keys()
    for key in ("dev", "test", "best_step", "tokens", "flops", "parameters"):
        assert results[key] == pytest.approx(wanted[key], rel=1e-12)


def test_half_a_sweep_keeps_its_cells_and_finishes_the_rest(folders, facts, command):
    finished = {path: path.read_bytes() for path in Path("sweep").glob("runs/*/*/results.json")}
    data = contents(Path("sweep/data"))
    assert len(finished) == 2
    command("sweep", *jobs.SWEEP, "--workdir=sweep")
    assert all(path.read_bytes() == before for path, before in finished.items())
    assert contents(Path("sweep/data")) == data
    assert sorted(map(str, Path("sweep").glob("runs/*/*"))) == sorted(facts["sweep"])
    for run, wanted in facts["sweep"].items():
        found = read_jsonl(f"{run}/dev_predictions.jsonl")[:2]
        assert_same_predictions(found, wanted, AFTER_TRAINING)


def test_a_released_run_is_scored_reported_and_exported(folders, facts, command, capsys):
    shutil.rmtree("modern/records")
    command("evaluate", "--run=modern", "--task=tickets.csv", "--json")
    results = json.loads(Path("modern/results.json").read_text())
    assert json.loads(capsys.readouterr().out)["scores"] == pytest.approx(results["test_scores"])
    for run in ("modern", "several"):
        Path(run, "report.html").unlink()
        command("report", f"--run={run}")
        assert "<h1>" in Path(run, "report.html").read_text()
    command("export_hf", "--run=bert", "--out=exported")
    found = tlm_jax.load("exported").predict(jobs.TEXTS)
    assert_same_predictions(found, facts["predictions"]["bert"], 1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*jobs.MODERN, "--config.joint.rho2=3"], "joint.rho2 was 20.0, and is now 3.0."),
        ([*jobs.MODERN, "--config.vocabulary.size=99"], "vocabulary was 4096 trained pieces"),
        ([*jobs.MODERN, "--config=demo"], "model.heads was 2, and is now 4"),
    ],
)
def test_another_value_or_another_recipe_is_refused(folders, command, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        command("main", *flags, "--workdir=in_joint")
    assert message in capsys.readouterr().err
