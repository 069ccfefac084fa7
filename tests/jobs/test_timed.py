"""A job with minutes: that it keeps to them, and which inputs it takes for its own."""

import itertools
import json
import shutil

import numpy as np
import pytest

import tlm_jax
from tests import support
from tests.pretending import pretend
from tlm_jax import TlmError
from tlm_jax.jobs import corpora
from tlm_jax.kinds.classification import Classification
from tlm_jax.network.training import loop
from tlm_jax.read.tasks import reading
from tlm_jax.read.tasks.reading import Example, Task

SCHEME = Classification(("a", "b"))


@pytest.fixture(autouse=True)
def standing_clock():
    with pretend():
        yield


def fit(task, workdir, **options):
    """Fits the linear model alone."""
    return tlm_jax.fit(task, workdir=workdir, **{"minutes": 0.2} | options)


def corpus_of(path):
    return corpora.find(support.settings("fit", {"corpus.path": path}))


def edit(corpus):
    """Changes the first text of a file, and neither its name nor its size."""
    path = corpus / "part-1.jsonl"
    path.write_text(path.read_text().replace("a", "o", 1))


@pytest.mark.parametrize("name", ["fit.json", "corpus_sample.jsonl"])
def test_a_users_file_under_a_name_of_fits_is_refused(task, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(TlmError, match=f"{name} is in the way"):
        fit(task, tmp_path, overwrite=True)
    with pytest.raises(TlmError, match=name):
        fit(task, tmp_path)
    assert support.contents(tmp_path) == {name: b"{}"}


def test_a_task_that_the_old_run_wrote_is_not_replaced(task, tmp_path):
    fit(task, run := tmp_path / "run")
    (link := tmp_path / "link.csv").symlink_to(run / "test_review.csv")
    with pytest.raises(TlmError, match="would be replaced"):
        fit(link, run, text_column="text", label_column="label", overwrite=True)
    with pytest.raises(TlmError, match="would be replaced"):
        fit(task, run, repeat=run, overwrite=True)


def test_a_corpus_is_known_by_its_content(task, corpus, tmp_path):
    first = fit(task, run := tmp_path / "run", corpus=corpus)
    moved = shutil.copytree(corpus, tmp_path / "moved")
    assert fit(task, run, corpus=moved) == first
    edit(moved)
    for workdir, options in (run, {}), (tmp_path / "again", {"repeat": run}):
        with pytest.raises(TlmError, match="corpus has been edited"):
            fit(task, workdir, corpus=moved, **options)
    fit(task, run, corpus=moved, overwrite=True)
    fit(task, run, corpus=moved)


def test_a_huge_corpus_is_known_by_what_was_read_of_it(task, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(corpora, "_CHECKED_BYTES_A_MINUTE", 1000)
    files = shutil.copytree(corpus, tmp_path / "corpus")
    found = corpus_of(files)
    assert found.content(minutes=10) is None
    read = reading.read_task(str(task), support.settings("base").task)
    corpora.config_values(found, 3000, [read], sampled := str(tmp_path / "sampled"))
    tlm_jax.build_index(files, tmp_path / "whole/index")
    jobs = (3000, sampled), (10**9, str(tmp_path / "whole"))
    assert all(corpora.is_as_read(found, *job) for job in jobs)
    edit(files)
    assert not any(corpora.is_as_read(found, *job) for job in jobs)


def test_a_corpus_or_an_index_that_is_too_large_is_sampled(corpus, index, tmp_path):
    task = Task(
        "t", SCHEME, {"train": [Example("mine", None, "a")], "dev": [Example("no", None, "a")]}, {}
    )
    whole = [[row["text"] for row in support.read_jsonl(f)] for f in sorted(corpus.iterdir())]
    for source, key in ((corpus, "corpus.path"), (index, "index")):
        found = corpus_of(source)
        whole_values = corpora.config_values(found, 10**6, [task], str(tmp_path))
        assert whole_values == ({"index": str(source)} if key == "index" else {})
        (path,) = corpora.config_values(found, 6000, [task], str(tmp_path / key))["corpus.path"]
        texts = [row["text"] for row in support.read_jsonl(path)]
        assert 5000 < sum(map(len, texts)) < 7000 and set(texts) <= set(itertools.chain(*whole))
        assert key == "index" or all(part[0] in texts for part in whole)


@pytest.mark.parametrize("most_bytes", [8000, 10**6])
@pytest.mark.parametrize("large", ["index", "files"])
def test_a_small_source_beside_a_large_one_is_read_whole(index, tmp_path, large, most_bytes):
    many = support.write_corpus(tmp_path / "many", files=150, rows=4)
    mine = [f"My own note {number}." for number in range(150)]
    own = support.write_jsonl(tmp_path / "own.jsonl", ({"text": text} for text in mine))
    found = corpus_of([index, own] if large == "index" else [many, own, tmp_path / "ow*.jsonl"])
    task = Task("t", SCHEME, {"train": [Example("x" * 10**6, None, "a")]}, {})
    (path,) = corpora.config_values(found, most_bytes, [task], str(tmp_path / "run"))["corpus.path"]
    texts = [row["text"] for row in support.read_jsonl(path)][1:]
    assert sorted(text for text in texts if text in mine) == sorted(mine)
    others = [text for text in texts if text not in mine]
    assert len(others) == 600 if most_bytes > 8000 else 4000 < sum(map(len, others)) < 6500


def test_a_small_corpus_is_joined_by_the_training_texts_alone(corpus, tmp_path):
    parts = {"train": [Example("mine " * 5000, None, "a")], "dev": [Example("held", None, "a")]}
    values = corpora.config_values(
        corpus_of(corpus), 10**6, [Task("t", SCHEME, parts, {})], str(tmp_path)
    )
    texts = [row["text"] for row in support.read_jsonl(values["corpus.path"][0])]
    assert len(texts) == 601 and texts[0].startswith("mine") and "held" not in texts


STEP_SECONDS = 2.0


@pytest.fixture
def clock(monkeypatch):
    """A clock on which only training steps take time, and so many seconds each."""
    seconds = [0.0]
    add = loop.Monitor.add

    def add_and_tick(*arguments):
        seconds[0] += STEP_SECONDS
        add(*arguments)

    monkeypatch.setattr(loop.Monitor, "add", add_and_tick)
    with pretend(STEP_SECONDS, now=lambda: seconds[0]):
        yield seconds


SIZES = {key: value for key, value in support.TINY.items() if not key.endswith(".steps")}


def train(workdir, recipe, keys):
    return tlm_jax.train(tlm_jax.load_config(recipe, SIZES | keys), workdir)


def test_any_recipe_keeps_to_its_minutes_with_no_corpus(task, tmp_path, clock, caplog):
    keys = {"task.path": task, "minutes": 5}
    results = train(tmp_path, "base", keys)
    assert 0.88 * 300 < clock[0] <= 300 and results["test"] > 90 and "choice" not in results
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["selection"]["method"] == "none" and config["model"]["heads"] == 2
    for name, stage in results["stages"].items():
        assert config[name]["steps"] == stage["steps"] >= 20
    assert train(tmp_path, "base", {"task.path": task}) == results  # it remembers its minutes
    with pytest.raises(TlmError, match=r"minutes was 5\.0, and is now 6\.0"):
        train(tmp_path, "base", keys | {"minutes": 6})


def test_a_machine_that_halves_its_speed_ends_in_time_and_is_repeated_exactly(
    task, tmp_path, clock
):
    def fit_slowly(name, **options):
        with pretend(STEP_SECONDS / 2, now=lambda: clock[0]):
            return tlm_jax.fit(task, minutes=8, workdir=tmp_path / name, **options)

    stages = fit_slowly("run")["stages"]
    assert clock[0] <= 480 and stages["finetune"]["steps"] >= 40
    choices = json.loads((tmp_path / "run/fit.json").read_text())["choices"]
    for name, stage in stages.items():
        assert stage["steps"] < choices[name]["cuts"][0][1]
    fit_slowly("again", repeat=tmp_path / "run")
    np.testing.assert_equal(*(support.weights(tmp_path / name) for name in ("run", "again")))


def test_steps_that_are_given_bound_those_of_the_clock(task, run, tmp_path, clock):
    keys = {"task.path": task, "minutes": 5, "init_from": run, "finetune.steps": 25}
    results = train(tmp_path, "finetune", keys)
    assert {name: stage["steps"] for name, stage in results["stages"].items()} == {"finetune": 25}
    assert train(tmp_path, "finetune", keys) == results
    with pytest.raises(TlmError, match=r"finetune\.steps was 25, and is now 24"):
        train(tmp_path, "finetune", keys | {"finetune.steps": 24})


def test_several_tasks_share_the_minutes(task, tmp_path, clock):
    other = support.write_task(tmp_path / "wet", lambda row: row | {"label": row["label"] == "sea"})
    results = train(tmp_path / "run", "base", {"task.path": [task, other], "minutes": 8})
    assert 0.85 * 480 < clock[0] <= 480
    assert all(its["test"] > 80 for its in results["tasks"].values())


def test_a_network_that_the_minutes_cannot_pay_for_gives_the_linear_model(task, tmp_path, caplog):
    config = tlm_jax.load_config("paper:sciie,small", {"task.path": task, "minutes": 5})
    config.device.platform = "cpu"
    assert tlm_jax.train(config, tmp_path)["choice"] == "linear"
    assert "too few for a network" in caplog.text


def test_a_fit_that_has_dropped_its_sample_still_knows_a_huge_corpus(
    task, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(corpora, "_CHECKED_BYTES_A_MINUTE", 1000)
    files = shutil.copytree(corpus, tmp_path / "corpus")
    with pretend(step_seconds=30, report=True):
        first = fit(task, run := tmp_path / "run", corpus=files, minutes=1.3)
    assert first["stages"] and fit(task, run, corpus=files, minutes=1.3) == first
    edit(files)
    with pytest.raises(TlmError, match="corpus has been edited"):
        fit(task, run, corpus=files, minutes=1.3)


def test_a_selection_that_the_clock_gave_up_does_not_contradict_its_command(task, tmp_path, clock):
    keys = {"task.path": task, "minutes": 1.3, "selection.method": "bm25"}
    assert train(tmp_path, "base", keys) == train(tmp_path, "base", keys)
