import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest

import tlm_jax
from tests import support
from tests.support import contents, read_jsonl, train, write_jsonl, write_task
from tlm_jax import TlmError
from tlm_jax.jobs import starting
from tlm_jax.kinds.regression import Regression
from tlm_jax.model import loading
from tlm_jax.network.training import checkpoints, evaluation, inheriting, loop
from tlm_jax.read import model_files
from tlm_jax.records import vocabulary

NO_JOINT = {"joint.steps": 0}


def results_of(run):
    return json.loads((run / "results.json").read_text())


def assert_same_run(run, other):
    np.testing.assert_equal(support.weights(run), support.weights(other))
    assert contents(run)["test_predictions.jsonl"] == contents(other)["test_predictions.jsonl"]


def test_a_run_learns_and_reports_what_it_did(run):
    results, rows = results_of(run), read_jsonl(run / "metrics.jsonl")
    assert results["test"] > 90 and results["examples"] == {"train": 90, "dev": 7, "test": 30}
    assert results["tokens"] == (24 + 40) * 8 * 32
    joint = [row for row in rows if row["stage"] == "joint"]
    assert ["task_loss" in row and "task_mlm_loss" in row for row in joint] == [
        False,
        False,
        True,
    ] * 8
    assert ["external_mlm_loss" in row for row in joint] == [True, True, False] * 8
    assert results["joint_loss"] == joint[-1]["loss"]
    assert all(row["tokens_per_second"] > 0 and "model_flop_utilisation" in row for row in rows)
    dev = {row["step"]: row["dev"] for row in rows if "dev" in row}
    assert list(dev) == [10, 20, 30, 40] and results["best_step"] == max(dev, key=dev.get)
    assert results["dev"] == max(dev.values()) == results["dev_scores"]["macro_f1"]
    assert checkpoints.saved_steps(str(run), "finetune") == sorted({results["best_step"], 40})


def test_raw_text_gives_the_run_that_the_tools_do_and_a_second_call_changes_nothing(
    corpus, task, run, tmp_path, caplog
):
    paths = {"corpus.path": corpus, "task.path": task}
    results = train(tmp_path, paths)
    assert_same_run(tmp_path, run)
    before = contents(tmp_path)
    assert train(tmp_path, paths) == results and "is already finished" in caplog.text
    with pytest.raises(TlmError, match=r"joint.rho1 was 2, and is now 3; finetune.steps was 40"):
        train(tmp_path, paths | {"joint.rho1": 3, "finetune.steps": 9})
    with pytest.raises(TlmError, match="top_k was 5, and is now 2"):
        train(tmp_path, paths | {"selection.top_k": 2})
    assert contents(tmp_path) == before
    index_written = (tmp_path / "index/manifest.json").stat().st_mtime_ns
    assert (
        train(tmp_path, paths | {"selection.top_k": 2}, overwrite=True)["joint_loss"]
        != results["joint_loss"]
    )
    assert (tmp_path / "index/manifest.json").stat().st_mtime_ns == index_written


def test_test_is_scored_once_at_the_best_checkpoint(records, tmp_path, monkeypatch):
    dev_scores, seen = iter([1.0, 9.0, 9.0, 2.0]), []
    outputs = evaluation.Evaluator.outputs

    def recorded(self, weights, examples, *rest):
        seen.append((len(examples.lengths), float(weights["encoder"]["norm"]["scale"].sum())))
        return outputs(self, weights, examples, *rest)

    monkeypatch.setattr("tlm_jax.model.trainer.Trainer._judge", lambda *_: next(dev_scores))
    monkeypatch.setattr(evaluation.Evaluator, "outputs", recorded)
    assert train(tmp_path, {"records": records})["best_step"] == 20
    assert [mark for count, mark in seen if count == 30] == [seen[1][1]] != [seen[3][1]]


@pytest.mark.parametrize("failing_pause", [3, 8])  # one in each stage
def test_an_interrupted_run_ends_as_an_unbroken_one(
    records, run, tmp_path, monkeypatch, failing_pause
):
    pause, calls = loop.StageLoop._pause, []

    def pause_or_fail(*arguments):
        calls.append(None)
        if len(calls) == failing_pause:
            raise KeyboardInterrupt
        pause(*arguments)

    monkeypatch.setattr(loop.StageLoop, "_pause", pause_or_fail)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, {"records": records, "checkpoint.every": 7})
    train(tmp_path, {"records": shutil.copytree(records, tmp_path / "moved")})
    assert_same_run(tmp_path, run)
    logged = (
        [(r["stage"], r["step"], r["loss"]) for r in read_jsonl(p / "metrics.jsonl")]
        for p in (tmp_path, run)
    )
    assert next(logged) == next(logged)


def test_a_non_finite_loss_stops_the_run_and_keeps_a_good_checkpoint(records, tmp_path):
    wild = {"joint.learning_rate": 1e6, "joint.weight_decay": 1, "checkpoint.every": 1}
    with pytest.raises(TlmError, match=r"non-finite.*joint step \d+.*--overwrite") as caught:
        train(tmp_path, {"records": records} | wild)
    latest = checkpoints.saved_steps(str(tmp_path), "joint")[-1]
    assert f"latest checkpoint is {tmp_path}/checkpoints/joint/{latest}." in str(caught.value)
    assert all(np.isfinite(array).all() for array in support.weights(tmp_path, "joint").values())


def test_a_failed_save_is_reported(records, tmp_path, monkeypatch):
    from orbax.checkpoint._src.path import atomicity

    async def fail(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(atomicity.AtomicRenameTemporaryPath, "finalize", fail)
    with pytest.raises(TlmError, match=r"Could not save a checkpoint.*No space left"):
        train(tmp_path, {"records": records})
    assert not (tmp_path / "results.json").exists()


def test_task_only_needs_no_corpus_and_zero_steps_score_the_joint_head(task, tmp_path):
    with pytest.raises(TlmError, match=r"(?s)wikipedia:2.*selection.method=none.*init_from"):
        train(tmp_path, {"task.path": task})
    results = train(tmp_path, {"task.path": task, "selection.method": "none", "finetune.steps": 0})
    assert results["best_step"] == 0 and not any(
        "external_mlm_loss" in r for r in read_jsonl(tmp_path / "metrics.jsonl")
    )
    tuned = support.weights(tmp_path)
    np.testing.assert_equal(
        tuned, {k: v for k, v in support.weights(tmp_path, "joint").items() if k in tuned}
    )


def test_external_only_never_sees_the_task_before_fine_tuning(records, tmp_path):
    train(tmp_path, {"records": records, "joint.external_only": True})
    rows = read_jsonl(tmp_path / "metrics.jsonl")
    assert all(("task_loss" in row) == (row["stage"] == "finetune") for row in rows)


def test_fine_tuning_a_run_repeats_its_own_second_stage_and_leaves_it_unchanged(
    run, task, tmp_path, caplog
):
    before = contents(run)
    for name, source in (("a", run), ("b", run / "checkpoints/joint/24")):
        train(
            tmp_path / name, {"init_from": source, "task.path": task, "model.width": 64} | NO_JOINT
        )
        assert_same_run(tmp_path / name, run)
    assert "model.width=64 is not used: that of init_from is 32" in caplog.text
    (tmp_path / "link").symlink_to(run)
    for workdir in (run, tmp_path / "link", run / "tasks/topics"):
        with pytest.raises(TlmError, match="must differ from init_from"):
            train(workdir, {"init_from": run, "task.path": task}, overwrite=True)
    assert contents(run) == before


@pytest.mark.parametrize(
    ("keep", "same_task", "kept"), [(True, True, True), (False, True, False), (True, False, False)]
)
def test_a_head_is_kept_only_if_asked_and_for_its_own_task(
    run, task, tmp_path, keep, same_task, kept
):
    if not same_task:
        task = write_task(tmp_path / "other", lambda row: row | {"text": f"A {row['text']}"})
    keys = {"finetune.keep_head": keep, "finetune.learning_rate": 1e-9, "finetune.steps": 1}
    train(tmp_path / "run", {"init_from": run, "task.path": task} | keys | NO_JOINT)
    before, after = support.weights(run, "joint"), support.weights(tmp_path / "run")
    assert kept == all(np.allclose(after[name], before[name], atol=1e-6) for name in after)


def test_the_finetune_config_takes_its_rate_from_the_model(run):
    def chosen(start, **keys):
        settings = support.settings("finetune", {f"finetune.{k}": v for k, v in keys.items()})
        stage = starting.with_tuning(settings, start).finetune
        return stage.optimizer, stage.learning_rate

    ours = loading.open_model(str(run), encoder=True)
    assert chosen(ours) == ("muon", support.TINY["finetune.learning_rate"])
    assert chosen(ours, learning_rate="1e-5") == ("muon", 1e-5)
    assert chosen(ours, optimizer="adamw") == ("adamw", 3e-4)
    for width, rate in ((128, 3e-4), (768, 2e-5)):
        ours.network.spec = dataclasses.replace(ours.network.spec, width=width)
        assert chosen(dataclasses.replace(ours, config={})) == ("adamw", rate)


def test_a_workdir_that_cannot_serve_is_refused_before_any_data_step(corpus, task, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    for workdir, message in ((tmp_path, "not ours"), (tmp_path / "try [1]", "for a pattern")):
        with pytest.raises(TlmError, match=message):
            train(workdir, {"corpus.path": corpus, "task.path": task})
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


def test_a_change_to_fine_tuning_alone_is_told_how_to_keep_the_joint_stage(run, records):
    for key, advised in (("finetune.learning_rate", True), ("joint.learning_rate", False)):
        with pytest.raises(TlmError, match=key) as caught:
            train(run, {"records": records, key: 1e-5})
        assert (f"init_from={run}/checkpoints/joint " in str(caught.value)) == advised


def test_records_need_no_hub_and_a_full_device_gets_advice(records, tmp_path, monkeypatch, caplog):
    def offline(*_):
        raise TlmError("The hub does not give it.")

    def full(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(model_files, "model_file", offline)
    monkeypatch.setattr(loop.StageLoop, "train", full)
    with pytest.raises(TlmError, match=r"does not fit.*joint\.accumulation"):
        train(tmp_path, {"records": records, "vocabulary.name": "someone/model"})
    assert "unchecked against vocabulary.name" in caplog.text


def test_a_regression_head_gives_the_same_values_on_a_task_of_another_scale():
    old, new = Regression(mean=3, deviation=2), Regression(mean=-1, deviation=5)
    out = inheriting.head_in_units({"out": {"kernel": 0.5, "bias": 0.25}}, old, new)["out"]
    assert (7 * out["kernel"] + out["bias"]) * 5 - 1 == pytest.approx((7 * 0.5 + 0.25) * 2 + 3)


def test_continued_pretraining_starts_from_the_runs_weights(run, records, tmp_path):
    train(tmp_path, {"init_from": run, "records": records})
    first_losses = [read_jsonl(path / "metrics.jsonl")[0]["loss"] for path in (tmp_path, run)]
    assert first_losses[0] < first_losses[1] - 0.5


def test_records_of_another_vocabulary_are_refused(records, tmp_path):
    vocabulary.train(["other words"], 64).save(str(tmp_path / "other"))
    with pytest.raises(TlmError, match="made with another vocabulary"):
        train(tmp_path / "run", {"records": records, "vocabulary.name": tmp_path / "other"})
    assert not (tmp_path / "run/manifest.json").exists()


def as_pair(row):
    return row | {"text": "The very old one.", "text_pair": row["text"]}


def as_value(row):
    return row | {
        "label": 100.5 + 10 * list(support.TOPICS).index(row["label"]) + len(row["text"]) / 100
    }


def as_set(row):
    return row | {"label": {"food": ["x"], "sea": ["x", "y"], "sky": []}[row["label"]]}


@pytest.mark.parametrize(
    ("change", "overrides", "text", "label"),
    [
        (
            as_pair,
            {"rows.packed": False},
            ("The very old one.", "ship wave tide"),
            "sea",
        ),
        (as_value, {}, "ship wave tide", pytest.approx(111, abs=3)),
        (as_set, {"task.class_weights": True}, "ship wave tide", ["x", "y"]),
    ],
)
def test_other_kinds_of_task(tmp_path, change, overrides, text, label):
    task = write_task(tmp_path / "task", change)
    options = {"task.path": task, "finetune.steps": 120} | NO_JOINT | overrides
    results = train(tmp_path / "run", options, report=True)
    baselines = json.loads((tmp_path / "run/findings.json").read_text())["baselines"]
    assert baselines["tfidf"]["test"] > 90 > 45 > baselines["majority"]["test"]
    assert results["test"] > 90
    assert tlm_jax.load(tmp_path / "run").predict([text])[0]["label"] == label


def test_several_tasks_share_an_encoder_and_each_is_an_ordinary_run(corpus, task, tmp_path):
    other = write_task(tmp_path / "wet", lambda row: row | {"label": row["label"] == "sea"})
    paths = {"task.path": [task, other], "corpus.path": corpus, "task.metric": "accuracy,matthews"}
    results = train(tmp_path / "run", paths, report=True)
    assert (tmp_path / "run/report.html").read_text().count("<h1>") == 2
    assert (tmp_path / "run/tasks/wet/report.html").read_text().count("<h1>") == 1
    assert {name: r["metric"] for name, r in results["tasks"].items()} == {
        "topics": "accuracy",
        "wet": "matthews",
    }
    assert all(r["test"] > 80 for r in results["tasks"].values())
    assert results["tokens"] == (24 + 2 * 40) * 8 * 32
    assert support.weights(tmp_path / "run", "joint")["heads/task_1/out/bias"].any()
    with pytest.raises(TlmError, match="has several tasks"):
        tlm_jax.load(tmp_path / "run")
    manifest = json.loads((tmp_path / "run/manifest.json").read_text())
    manifest["counts"]["stages"] = {}  # as with joint.steps=0, which leaves no shared encoder
    (tmp_path / "run/manifest.json").write_text(json.dumps(manifest))
    support.reseal(tmp_path / "run")
    with pytest.raises(TlmError, match="has several tasks"):
        train(tmp_path / "next", {"init_from": tmp_path / "run", "task.path": task})
    moved = shutil.move(tmp_path / "run/tasks/wet", tmp_path / "alone")
    assert tlm_jax.load(moved).predict(["ship wave tide"])[0]["label"] == "true"


def test_test_is_also_scored_without_texts_from_train_and_may_lack_labels(run, tmp_path):
    task = write_task(tmp_path / "task")
    wrong = [row | {"label": "sky"} for row in support.examples(2, 0)]
    write_jsonl(task / "test.jsonl", [*support.examples(6, 2), *wrong])
    options = {"task.path": task, "init_from": run, "task.metric": "accuracy"} | NO_JOINT
    results = train(tmp_path / "a", options)
    assert (results["test_as_published"], results["test"]) == (75, 100)
    write_jsonl(
        task / "test.jsonl", [{"text": "soup oven bread"}, {"text": ""}, {"text": "moon star dawn"}]
    )
    assert train(tmp_path / "b", options, report=True)["test"] is None
    assert [row["label"] for row in read_jsonl(tmp_path / "b/test_predictions.jsonl")] == [
        "food",
        None,
        "sky",
    ]


def test_a_model_that_predicts_one_class_gets_a_warning(run, tmp_path, caplog):
    unknown = map(chr, range(0x4E00, 0x5000))  # to the model, these texts are all the same
    task = write_task(tmp_path / "task", lambda row: row | {"text": next(unknown)})
    train(tmp_path / "run", {"task.path": task, "init_from": run} | NO_JOINT)
    assert "predicts one class only" in caplog.text
