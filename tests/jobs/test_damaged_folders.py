"""Damage and second writers, as the data steps and a finished run meet them."""

import shutil

import numpy as np
import pytest

import tlm_jax
from tests import support
from tests.support import contents, flip
from tlm_jax import TlmError
from tlm_jax.jobs.report import page
from tlm_jax.model import loading
from tlm_jax.model.runs.run import Run
from tlm_jax.network.training import divergence, logs
from tlm_jax.store import artifacts, locking


@pytest.fixture
def steps(corpus, task, index, selection, records):
    """Each data step's clean folder, and the function that makes it."""
    return {
        "index": (index, lambda out, **more: tlm_jax.build_index(corpus, out, **more)),
        "selection": (
            selection,
            lambda out, **more: tlm_jax.select_data(index, task, out, top_k=5, **more),
        ),
        "records": (
            records,
            lambda out, **more: tlm_jax.write_records(
                task, support.config(), out, selection=selection, **more
            ),
        ),
    }


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [
        ("index", "shards/*.arrow"),
        ("index", "shards/*.parquet"),
        ("index", "shards/*.json"),
        ("selection", "work/*.npy"),
        ("selection", "work/*.json"),
        ("records", "tokenizer.json"),
        ("records", "external/*.tfrecord"),
        ("records", "tasks/*/dev*.npy"),
    ],
)
def test_a_stopped_step_makes_its_damaged_work_again(
    steps, tmp_path, monkeypatch, caplog, kind, pattern
):
    clean, step = steps[kind]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(artifacts.Folder, "finish", interrupt)
        step(tmp_path)
    path = flip(next(tmp_path.glob(pattern)))
    step(tmp_path)
    assert f"{path} is damaged" in caplog.text and contents(tmp_path) == contents(clean)


@pytest.mark.parametrize("kind", ["index", "selection", "records"])
def test_a_finished_step_is_verified_and_replaced_only_under_its_lock(steps, tmp_path, kind):
    clean, step = steps[kind]
    out = shutil.copytree(clean, tmp_path / kind)
    path = flip(out / max(contents(out).items(), key=lambda item: len(item[1]))[0])
    with pytest.raises(TlmError, match=f"{path} is damaged"):
        step(out)
    with locking.exclusive(str(out)), pytest.raises(TlmError, match="in use by another run"):
        step(out, overwrite=True)
    step(out, overwrite=True)
    assert contents(out) == contents(clean)


def test_appending_does_not_vouch_for_a_damaged_shard(index, task, tmp_path):
    out = shutil.copytree(index, tmp_path / "index")
    shard = flip(next(out.glob("shards/*.arrow")))
    tlm_jax.build_index(task / "dev.jsonl", out, append=True)
    with pytest.raises(TlmError, match=f"{shard} is damaged"):
        tlm_jax.select_data(out, task, tmp_path / "selection")


def test_a_vocabulary_from_one_of_our_folders_is_verified(records, task, tmp_path):
    source = shutil.copytree(records, tmp_path / "records") / "tokenizer.json"
    source.write_text(source.read_text().replace('"ship"', '"shiq"'))
    for name in (source, source.parent):
        with pytest.raises(TlmError, match=f"{source} is damaged"):
            tlm_jax.write_records(task, support.config({"vocabulary.name": name}), tmp_path / "out")


def test_a_run_predicts_from_its_classifier_alone_and_that_is_verified(run, tmp_path):
    spare = shutil.ignore_patterns("optimizer", "joint", "*.jsonl", "*.html", "tensorboard")
    copy = shutil.copytree(run, tmp_path / "run", ignore=spare)
    assert tlm_jax.load(copy).predict(["ship wave tide"])[0]["label"] == "sea"
    for data in copy.glob("checkpoints/finetune/*/weights/ocdbt*/d/*"):
        flip(data)
    with pytest.raises(TlmError, match=r"weights/ocdbt\S+ is damaged.*Restore it"):
        tlm_jax.load(copy)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "weights"), (3e38, "outputs")])
def test_a_model_that_holds_or_gives_nan_is_refused(run, monkeypatch, value, message):
    model = loading.open_model(str(run))
    weights = model.network.read()
    weights["encoder"]["norm"]["scale"][:] = value
    model.network.read = lambda: weights
    monkeypatch.setattr(loading, "open_model", lambda *_, **__: model)
    with pytest.raises(TlmError, match=f"{run} .*{message}.*Restore it"):
        tlm_jax.load(run).predict(["ship wave tide"])


def test_a_finished_run_mends_its_report_and_names_other_damage(run, records, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    flip(copy / "findings.json")
    with pytest.raises(TlmError, match=r"findings\.json is damaged.*training command again"):
        page.write(Run(str(copy)))
    support.train(copy, {"records": records}, report=True)
    assert contents(copy) == contents(run)
    flip(copy / "test_predictions.jsonl")
    with pytest.raises(TlmError, match=r"test_predictions\.jsonl is damaged.*delete it to go on"):
        support.train(copy, {"records": records})
    (copy / "test_predictions.jsonl").unlink()
    assert support.train(copy, {"records": records})["test"] > 90


def test_the_log_of_an_unfinished_run_is_verified_up_to_its_last_checkpoint(tmp_path):
    log, path = logs.Logs(str(tmp_path), "joint", 0), tmp_path / "metrics.jsonl"
    log.write(1, {"loss": 2.5})
    log.flush()
    log.write(2, {"loss": 1.5})
    assert [row["loss"] for row in logs.read(str(tmp_path))] == [2.5]
    path.write_text(path.read_text().replace("2.5", "3.5"))
    with pytest.raises(TlmError, match=r"metrics\.jsonl is damaged"):
        logs.Logs(str(tmp_path), "joint", 1)


@pytest.mark.parametrize(
    ("stage", "step", "said", "unsaid"),
    [
        ("joint", 9, "latest checkpoint is .*/joint/5.*Lower joint.learning_rate", "init_from"),
        ("finetune", 9, "saved no checkpoint.*init_from=.*/checkpoints/joint ", "latest"),
        ("finetune", 1, "its first step", "Lower"),
    ],
)
def test_divergence_is_explained_by_what_the_run_holds(tmp_path, stage, step, said, unsaid):
    (tmp_path / "checkpoints/joint/5").mkdir(parents=True)
    with pytest.raises(TlmError, match=said) as caught, divergence.explained(str(tmp_path), stage):
        raise divergence.DivergedError("Training diverged.", step)
    assert unsaid not in str(caught.value).replace(str(tmp_path), "")


def test_a_checkpoint_that_lost_its_checksums_is_not_taken_for_an_older_one(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    for path in copy.glob("checkpoints/*/*/checksums.json"):
        path.unlink()
    with pytest.raises(TlmError, match=r"checksums\.json is missing"):
        tlm_jax.load(copy)
