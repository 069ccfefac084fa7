"""`fit` and `--overwrite` under kills, on each release's folders, in a bucket and on two hosts."""

import shutil
import tarfile
from unittest import mock

import pytest

import tlm_jax
from tests import killing, support
from tests.pretending import pretend
from tests.system.test_interruptions import start_hosts
from tlm_jax import TlmError
from tlm_jax.jobs import overwriting, scratch
from tlm_jax.read import selected
from tlm_jax.records import store
from tlm_jax.select import index
from tlm_jax.store import artifacts, replacing, storage

RELEASES = sorted((support.ROOT / "tests/releases").glob("*.tar.xz"))
TEXTS = ["ship wave tide"]


def fit(task, workdir, **options):
    """Fits the linear model alone, unless it is given more minutes."""
    with pretend():
        return tlm_jax.fit(task, workdir=workdir, **{"minutes": 0.2} | options)


def visible(run):
    """Leaves out the notes that a kill may leave, and the paths, which may lead from the run."""
    files = support.contents(run).items()
    return {
        n: data for n, data in files if n[0] != "." and n not in ("config.json", "manifest.json")
    }


def test_a_linear_fit_that_is_killed_at_any_write_is_continued(task, tmp_path):
    with killing.snapshots(run := tmp_path / "run", tmp_path / "killed") as copies:
        fit(task, run)
    assert len(copies) > 15
    for copy in copies:
        fit(task, copy)
        assert visible(copy) == visible(run)


def test_a_killed_overwrite_leaves_one_whole_model_and_is_continued(task, tmp_path):
    other = support.write_task(tmp_path / "other", lambda row: row | {"label": row["label"] + "!"})
    fit(task, run := tmp_path / "run")
    with killing.snapshots(run, tmp_path / "killed") as copies:
        fit(other, run, overwrite=True)
    labels = [tlm_jax.load(copy).predict(["ship wave tide"])[0]["label"] for copy in copies]
    assert labels == sorted(labels) and set(labels) == {"sea", "sea!"}
    for copy in copies[::4]:
        fit(other, copy, overwrite=True)
        assert visible(copy) == visible(run)


@pytest.mark.parametrize("archive", RELEASES, ids=lambda path: path.name)
def test_a_released_folder_is_replaced_whole_but_for_a_users_files(archive, task, tmp_path):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path / "release", filter="data")
    fit(task, tmp_path / "new")
    forms = {form.kind: form for form in (index.FORMAT, selected.FORMAT, store.FORMAT)}
    theirs = {"tasks/mine/config.json", "shards/mine.parquet", "checkpoints/mine"}
    for folder in (tmp_path / "release").iterdir():
        kind = "run" if (folder / "fit.json").exists() else artifacts.kind_of(str(folder))
        if kind is None:
            continue
        for name in theirs:
            storage.write_bytes(f"{folder}/{name}", b"mine")
        if kind == "run":
            fit(task, folder, overwrite=True)
            new = set(support.contents(tmp_path / "new"))
        else:
            with artifacts.writing(folder, forms[kind], {}, {}, overwrite=True) as draft:
                draft.finish({"rows": 0})
            new = {artifacts.MANIFEST}
        left = {
            n for n in support.contents(folder) if n.split("/")[0] not in overwriting.DATA_STEPS
        }
        assert left == new | theirs, folder.name


def test_a_fit_with_a_network_is_replaced_and_leaves_no_data_behind(task, corpus, tmp_path):
    other = support.write_task(tmp_path / "other", lambda row: row | {"label": row["label"] + "!"})
    stopping = mock.patch("tlm_jax.jobs.job._fit_members", side_effect=KeyboardInterrupt)
    with stopping, pytest.raises(KeyboardInterrupt):
        fit(task, run := tmp_path / "run", corpus=corpus, minutes=3)
    assert scratch._folder_of(str(run)).exists()
    results = fit(other, run, corpus=corpus, minutes=3, overwrite=True)
    assert results["network"] and not (run / replacing.DRAFT).exists()
    assert not any(scratch._folder_of(str(at)).exists() for at in (run, run / replacing.DRAFT))
    assert tlm_jax.load(run).predict(TEXTS)[0]["label"] == "sea!"


def test_a_users_file_where_one_of_several_tasks_will_write_is_named(run, task, tmp_path):
    old = shutil.copytree(run, tmp_path / "old")
    keys = {"task.path": [task, shutil.copytree(task, tmp_path / "more")], "joint.steps": 0}
    storage.write_bytes(f"{old}/tasks/more/config.json", b"mine")
    with pytest.raises(TlmError, match=r"tasks/more/config\.json is in the way"):
        support.train(old, keys, overwrite=True)
    (old / "tasks/more/config.json").rename(old / "tasks/more/mine.json")
    support.train(old, keys, overwrite=True)
    assert tlm_jax.load(old / "tasks/more").predict(TEXTS)
    fit(task, old, overwrite=True)
    assert support.contents(old / "tasks") == {"more/mine.json": b"mine"}


def test_two_hosts_replace_a_run(run, records, tmp_path):
    old = shutil.copytree(run, tmp_path / "old")
    flags = {"joint.steps": 0, "finetune.steps": 4}
    for host in start_hosts(records, old, flags, more=["--overwrite"]):
        support.finish(host)
    assert not (old / replacing.DRAFT).exists() and not (old / "checkpoints/joint").exists()
    assert tlm_jax.load(old).predict(TEXTS)


def test_folders_in_a_bucket_are_replaced(bucket, cloud, run, records, corpus):
    tlm_jax.build_index(corpus, f"{bucket}/index")
    storage.write_bytes(f"{bucket}/index/shards/mine", b"mine")
    tlm_jax.build_index(corpus / "part-0.jsonl", f"{bucket}/index", overwrite=True)
    listed = artifacts.load(f"{bucket}/index", index.FORMAT).checksums
    assert set(storage.files_below(f"{bucket}/index")) == {*listed, "manifest.json", "shards/mine"}

    for name, data in (support.contents(run) | {"tasks/mine": b"mine"}).items():
        storage.write_bytes(f"{bucket}/run/{name}", data)
    flags = support.flags({"records": records, "joint.steps": 0, "finetune.steps": 4})
    job = "main", "--config", "base", "--workdir", f"{bucket}/run", "--overwrite", *flags
    support.command(*job, env=cloud)
    names = storage.files_below(f"{bucket}/run")
    assert "tasks/mine" in names and not [n for n in names if n[0] == "." or "/joint/" in n]
    support.command("export_hf", "--run", f"{bucket}/run", "--out", f"{bucket}/hf", env=cloud)
    tlm_jax.export_hf(run, f"{bucket}/hf", overwrite=True)
    assert len(storage.files_below(f"{bucket}/hf")) == 6


def test_an_onnx_export_with_no_manifest_is_known_by_its_model(run, tmp_path):
    tlm_jax.export_onnx(run, tmp_path)
    (tmp_path / "exported.json").unlink()
    tlm_jax.export_onnx(run, tmp_path, overwrite=True)
    (tmp_path / "exported.json").unlink()
    (tmp_path / "model.onnx").write_bytes(b"\x08\x08\x12\x07pytorch")
    with pytest.raises(TlmError, match="is in the way"):
        tlm_jax.export_onnx(run, tmp_path, overwrite=True)
