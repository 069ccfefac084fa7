"""A private input stays private through every step, and no folder describes the machine."""

import json
import os
import shutil
import stat
import sys

import pytest

import tlm_jax
from tests import support
from tlm_jax.cli import launcher

CONTROLS = "\x1b\x7f\x9b\u202e"
SHORT = {"joint.steps": 0, "finetune.steps": 4}
pytestmark = pytest.mark.usefixtures("ordinary_umask")


def modes(path):
    return {stat.S_IMODE(inner.stat().st_mode) for inner in (path, *path.rglob("*"))}


def holding(folder, text):
    return [name for name, data in support.contents(folder).items() if str(text).encode() in data]


def test_a_private_corpus_makes_private_data_folders(tmp_path):
    task = support.write_task(tmp_path / "task")
    corpus = support.write_corpus(tmp_path / "corpus", files=2, rows=40)
    index, selection, records = folders = [tmp_path / name for name in ("i", "s", "r")]

    def run_steps():
        tlm_jax.build_index(corpus, index)
        tlm_jax.select_data(index, task, selection, top_k=2)
        tlm_jax.write_records(task, support.config(), records, selection=selection)
        return set.union(*map(modes, folders))

    assert run_steps() == {0o755, 0o644}
    assert not any(holding(folder, tmp_path) for folder in folders)
    (corpus / "part-1.jsonl").chmod(0o600)
    assert run_steps() == {0o700, 0o600}  # though they were finished
    for folder in folders:
        shutil.rmtree(folder)
    assert run_steps() == {0o700, 0o600}


@pytest.mark.parametrize("private", [0, 1])
def test_an_index_is_as_private_as_any_file_that_was_ever_added(tmp_path, private):
    parts = sorted(support.write_corpus(tmp_path / "corpus", files=2, rows=20).iterdir())
    parts[private].chmod(0o600)
    tlm_jax.build_index(parts[0], tmp_path / "index")
    tlm_jax.build_index(parts[1], tmp_path / "index", append=True)
    assert modes(tmp_path / "index") == {0o700, 0o600}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds a run of a private task whose labels have control characters, and a public task."""
    home = tmp_path_factory.mktemp("home")
    before = os.umask(0o022)
    for name in ("secret", "public"):
        support.write_task(home / name, lambda row: row | {"label": f"a{CONTROLS}{row['label']}"})
    (home / "secret/dev.jsonl").chmod(0o600)
    support.train(home / "run", SHORT | {"task.path": home / "secret"}, report=True)
    os.umask(before)
    return home


def test_a_run_and_all_that_comes_of_it_are_private_and_name_no_machine(home):
    support.train(home / "tuned", SHORT | {"task.path": home / "public", "init_from": home / "run"})
    tlm_jax.export_hf(home / "tuned", home / "export")
    for folder in (home / "run", home / "tuned", home / "export"):
        assert modes(folder) == {0o700, 0o600}
        assert not holding(folder, home)
        for control in CONTROLS:
            cards = (".json", ".jsonl", ".md", ".html")
            assert not [name for name in holding(folder, control) if name.endswith(cards)]


def test_predictions_of_a_private_model_are_private(home, monkeypatch):
    out = home / "labels.csv"
    flags = ["--run", home / "run", "--input", home / "public/dev.jsonl", "--out", out]
    monkeypatch.setattr(sys, "argv", ["tlm", *map(str, flags)])
    monkeypatch.setattr("tlm_jax.store.progress.show", lambda: None)
    launcher.main("predict")
    assert modes(out) == {0o600}


def test_a_run_that_was_left_open_is_closed_but_for_the_users_own_files(home, tmp_path):
    run = shutil.copytree(home / "run", tmp_path / "run")
    own = [run / "notes.txt", support.write_jsonl(run / "tasks/mine.jsonl", [])]
    own[0].write_text("")
    for path in (run, *run.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    support.train(run, SHORT | {"task.path": home / "secret"})
    assert {path for path in run.rglob("*") if path.stat().st_mode & 0o077} == {*own, run / "tasks"}


def test_stored_paths_lead_from_the_run(home):
    assert json.loads((home / "run/config.json").read_text())["task"]["path"] == ["../secret"]


def test_a_sweep_of_a_private_task_is_private_and_names_no_machine(home):
    out = home / "sweep"
    flags = ("--config", "base", "--workdir", out, "--task", home / "secret", "--seeds", 1)
    support.command("sweep", *flags, *support.flags(SHORT))
    assert modes(out) == {0o700, 0o600}
    assert not holding(out, home)
