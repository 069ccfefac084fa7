"""What `--overwrite` keeps, in each command."""

import json
import os
import shutil
from unittest import mock

import pytest

import tlm_jax
from tests import support
from tests.pretending import pretend
from tests.support import contents, train
from tlm_jax import TlmError
from tlm_jax.store import replacing

TEXTS = ["soup oven", "the moon and a star"]


@pytest.fixture
def old(run, tmp_path):
    return shutil.copytree(run, tmp_path / "old")


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    return dict.fromkeys(names, b"mine")


@pytest.mark.parametrize("kind", ["index", "selection", "records"])
def test_a_data_step_keeps_a_users_files(kind, corpus, task, index, selection, records, tmp_path):
    clean, step = {
        "index": (index, lambda **how: tlm_jax.build_index(corpus, **how)),
        "selection": (selection, lambda **how: tlm_jax.select_data(index, task, top_k=5, **how)),
        "records": (
            records,
            lambda **how: tlm_jax.write_records(task, support.config(), selection=selection, **how),
        ),
    }[kind]
    out = shutil.copytree(clean, tmp_path / "out")
    theirs = put(out, "shards/a.parquet", "work/a.txt", "part-mine.parquet", "external/a.txt")
    theirs |= put(out, "tasks/topics/notes.txt", "tasks/mine/train.parquet")
    for overwrite in (True, False):
        step(out=out, overwrite=overwrite)
        assert contents(out) == contents(clean) | theirs


def test_a_data_step_does_not_replace_its_input(index, selection, records, task, tmp_path):
    for folder in (index, selection, records):
        shutil.copytree(folder, tmp_path / "out" / folder.name)
    index, selection, records = (tmp_path / "out" / f.name for f in (index, selection, records))
    (tmp_path / "a.parquet").symlink_to(next(index.glob("shards/*.parquet")))
    (tmp_path / "b.parquet").symlink_to(next(selection.glob("*.parquet")))
    (tmp_path / "link").symlink_to(records / "tasks/topics")
    before = contents(tmp_path / "out")
    for step in (
        lambda **how: tlm_jax.build_index(tmp_path / "a.parquet", index, **how),
        lambda **how: tlm_jax.select_data(index, tmp_path / "b.parquet", selection, **how),
        lambda **how: tlm_jax.write_records(tmp_path / "link", support.config(), records, **how),
    ):
        with pytest.raises(TlmError, match="would be replaced"):
            step(overwrite=True)
    assert contents(tmp_path / "out") == before


def test_a_stopped_overwrite_keeps_the_old_run_and_is_continued(old, task, tmp_path, caplog):
    shutil.copytree(task, old / "tasks/topics")
    put(old, "checkpoints/notes.txt", "tensorboard/mine", "records/notes.txt")
    before, predicted = contents(old), tlm_jax.load(old).predict(TEXTS)
    (tmp_path / "link").symlink_to(old / "tasks/topics")
    keys = {"task.path": tmp_path / "link", "joint.steps": 0, "seed": 1}
    with pytest.raises(TlmError, match="does not exist"):
        train(old, keys | {"task.path": tmp_path / "nowhere"}, overwrite=True)
    assert contents(old) == before
    stop = mock.patch(
        "tlm_jax.model.scoring.results.write_predictions", side_effect=KeyboardInterrupt
    )
    with stop, pytest.raises(KeyboardInterrupt):
        train(old, keys, overwrite=True)
    assert contents(old).items() > before.items() and tlm_jax.load(old).predict(TEXTS) == predicted

    with mock.patch(
        "tlm_jax.network.training.checkpoints.Checkpoints.save", side_effect=AssertionError
    ):
        results = train(old, keys, overwrite=True)
    assert tlm_jax.load(old).predict(TEXTS) != predicted
    assert not (old / replacing.DRAFT).exists() and not (old / "checkpoints/joint").exists()
    theirs = {n: data for n, data in before.items() if data == b"mine" or n.startswith("tasks/")}
    assert len(theirs) == 6 and contents(old).items() > theirs.items()
    assert train(old, keys) == results and "is already finished" in caplog.text


def test_a_run_is_refused_before_any_work_if_a_users_file_or_an_input_would_go(old, task, tmp_path):
    step = next(old.glob("checkpoints/joint/*")).relative_to(old)
    for name in ("blend.json", f"{step}/notes.txt"):
        put(old, name)
        with pytest.raises(TlmError, match=f"{old}/{name} is in the way"):
            train(old, {"task.path": task}, overwrite=True)
        (old / name).unlink()
    os.link(old / "test_predictions.jsonl", tmp_path / "hard.jsonl")
    (tmp_path / "soft.jsonl").symlink_to(old / "test_predictions.jsonl")
    for keys in (
        {"task.path": tmp_path / "hard.jsonl"},
        {"task.path": task, "corpus.path": tmp_path / "soft*"},
        {"task.path": task, "vocabulary.name": old},
    ):
        with pytest.raises(TlmError, match="would be replaced"):
            train(old, keys, overwrite=True)
    assert not (old / replacing.DRAFT).exists()


def test_an_export_keeps_a_users_readme(run, tmp_path):
    put(tmp_path, "README.md")
    for overwrite in (False, True):
        with pytest.raises(TlmError, match=r"README\.md is in the way"):
            tlm_jax.export_hf(run, tmp_path, overwrite=overwrite)
    (tmp_path / "README.md").rename(tmp_path / "mine.md")
    tlm_jax.export_hf(run, tmp_path)
    (card := tmp_path / "README.md").write_text(card.read_text() + "\nAsk me about it.\n")
    before = contents(tmp_path)
    with pytest.raises(TlmError, match=r"README\.md is in the way"):
        tlm_jax.export_hf(run, tmp_path, overwrite=True)
    assert contents(tmp_path) == before
    card.unlink()
    tlm_jax.export_hf(run, tmp_path, head="mlm", overwrite=True)
    assert (tmp_path / "mine.md").read_text() == "mine"


def test_an_export_with_no_manifest_is_known_by_its_content(run, tmp_path):
    for head in ("classifier", "mlm", "classifier"):
        tlm_jax.export_hf(run, tmp_path, head=head, overwrite=True)
        (tmp_path / "exported.json").unlink()
    (card := tmp_path / "README.md").write_text(card.read_text() + "\nAsk me about it.\n")
    with pytest.raises(TlmError, match=r"README\.md is in the way"):
        tlm_jax.export_hf(run, tmp_path, overwrite=True)
    card.unlink()
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"transformers_version": "5.0"}))
    with pytest.raises(TlmError, match=r"config\.json is in the way"):
        tlm_jax.export_hf(run, tmp_path, overwrite=True)


@pytest.mark.parametrize(("name", "ending"), [("predict", "jsonl"), ("embed", "parquet")])
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_predictions_do_not_replace_their_input(name, ending, link, run, tmp_path):
    from tlm_jax.cli import embed, predict

    put(tmp_path, f"out.{ending}")
    link(out := tmp_path / f"out.{ending}", source := tmp_path / f"in.{ending}")
    flags = mock.Mock(run=str(run), vocabulary="", input=str(source), out=str(out))
    flags.configure_mock(overwrite=True, top_k=None, min_confidence=0.0, explain=None)
    with pytest.raises(TlmError, match="would be replaced"):
        {"predict": predict, "embed": embed}[name].run(flags)
    assert out.read_text() == "mine"


def test_an_export_leaves_another_its_tokenizer(run, tmp_path):
    tlm_jax.export_hf(run, tmp_path)
    (tmp_path / "model.onnx").write_bytes(b"")
    with pytest.raises(TlmError, match=r"holds model\.onnx, which needs"):
        tlm_jax.export_hf(run, tmp_path, overwrite=True)


def test_a_run_is_closed_by_a_private_overwrite_only_once_that_succeeds(task, tmp_path):
    def modes():
        paths = [tmp_path / "run", *(tmp_path / "run").glob("[a-z]*")]
        return {path.stat().st_mode & 0o044 for path in paths}

    private = support.write_jsonl(tmp_path / "private.jsonl", support.examples(60, 3))
    private.chmod(0o600)
    with pretend():
        tlm_jax.fit(task, minutes=0.2, workdir=tmp_path / "run")
        for path in (tmp_path / "run", *(tmp_path / "run").iterdir()):
            path.chmod(0o755)
        stop = mock.patch("tlm_jax.model.scoring.results.of", side_effect=KeyboardInterrupt)
        with stop, pytest.raises(KeyboardInterrupt):
            tlm_jax.fit(private, minutes=0.2, workdir=tmp_path / "run", overwrite=True)
        assert modes() == {0o044}
        tlm_jax.fit(private, minutes=0.2, workdir=tmp_path / "run", overwrite=True)
    assert modes() == {0}
