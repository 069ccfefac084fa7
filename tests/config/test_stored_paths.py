"""The paths that a RUN stores, and the way back from them."""

import pytest

from tlm_jax.model.runs import stored_paths


def test_records_are_found_from_any_working_directory(tmp_path, monkeypatch):
    (tmp_path / "deep/run").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep/run")
    monkeypatch.chdir(tmp_path)
    stored = stored_paths.relative("records", "records", "link")
    monkeypatch.chdir("/")
    assert str(tmp_path / "records") in stored_paths.places(stored, str(tmp_path / "link"))
    assert "/old/records" in stored_paths.places("/old/records", str(tmp_path / "link"))


@pytest.mark.parametrize(
    ("key", "given", "stored"),
    [
        ("init_from", "google-bert/bert-base-uncased", "google-bert/bert-base-uncased"),
        ("init_from", "/srv/runs/first/checkpoints/joint", "../first/checkpoints/joint"),
        ("task.path", "/people/ann/tickets.csv", "tickets.csv"),
        ("task.path", "/srv/runs", "../../runs"),
        ("corpus.path", "/srv/mail/*.txt", "../../mail/*.txt"),
        ("corpus.path", "wikipedia:2", "wikipedia:2"),
        ("records", "gs://bucket/records", "gs://bucket/records"),
    ],
)
def test_the_stored_form_of_a_path(key, given, stored):
    assert stored_paths.relative(key, given, "/srv/runs/second") == stored
    assert stored_paths.stands_for(stored, given)
    assert not stored_paths.stands_for(stored, f"{given}2")


def test_paths_lead_from_where_an_overwriting_run_ends_up():
    draft = "/srv/run/.replacement"
    assert stored_paths.relative("records", f"{draft}/records", draft) == "./records"
    assert stored_paths.relative("records", "/srv/records", draft) == "../records"
