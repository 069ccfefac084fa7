"""A job of `fit` that is overwritten, or given a corpus that has been edited."""

import shutil

import pytest

import tlm_jax
from tests import support
from tests.pretending import pretend
from tlm_jax import TlmError
from tlm_jax.fitting import corpora
from tlm_jax.fitting import plan as plans
from tlm_jax.io import checksums
from tlm_jax.tasks import reading


@pytest.fixture(autouse=True)
def standing_clock():
    with pretend():
        yield


def fit(task, workdir, **options):
    """Fits the linear model alone."""
    return tlm_jax.fit(task, workdir=workdir, **{"minutes": 0.2} | options)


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
    found = corpora.find([str(files)])
    assert found.content(minutes=10) is None
    read = reading.read_task(str(task), support.settings("base").task)
    corpora.config_values(found, 3000, read, sampled := str(tmp_path / "sampled"))
    tlm_jax.build_index(files, tmp_path / "whole/index")
    jobs = (3000, sampled), (10**9, str(tmp_path / "whole"))
    assert all(corpora.is_as_read(found, *job) for job in jobs)
    edit(files)
    assert not any(corpora.is_as_read(found, *job) for job in jobs)


def test_a_plan_keeps_the_version_that_it_was_begun_with(task, corpus, tmp_path):
    fit(task, run := tmp_path / "run", corpus=corpus)
    stored = checksums.read_json(path := str(run / "fit.json"))
    assert stored["format_version"] == 2
    del stored["asked"]["corpus content"]
    checksums.write_json(path, stored | {"format_version": 1})
    fit(task, run, corpus=corpus)
    fit(task, tmp_path / "again", corpus=corpus, repeat=run)
    assert plans.load(str(tmp_path / "again")).version == 1
