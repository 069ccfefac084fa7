"""Two writers of one folder, on a disk and in a bucket."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import tlm_jax
from tlm_jax import TlmError
from tlm_jax.select import building
from tlm_jax.select.index import Index
from tlm_jax.store import artifacts, locking, storage


@pytest.fixture(params=["disk", "bucket"])
def out(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "bucket" else str(tmp_path / "out")


def append(corpus, number, out):
    tlm_jax.build_index(corpus / f"part-{number}.jsonl", out, append=True)


def while_appending(monkeypatch, action):
    """Calls `action` once, between the next build's reading of the manifest and its writing."""
    index_parts = building._index_parts

    def index_parts_and_act(*arguments):
        monkeypatch.setattr(building, "_index_parts", index_parts)
        index_parts(*arguments)
        action()

    monkeypatch.setattr(building, "_index_parts", index_parts_and_act)


def test_a_second_append_is_refused_and_then_loses_nothing(corpus, out, monkeypatch):
    def second():
        with pytest.raises(TlmError, match="in use by another run"):
            append(corpus, 2, out)

    monkeypatch.setattr(locking, "LEASE_SECONDS", 4.0)
    append(corpus, 0, out)
    while_appending(monkeypatch, second)
    append(corpus, 1, out)
    append(corpus, 2, out)
    assert len(list(Index(out).texts())) == 600


def test_a_writer_that_lost_its_lease_cannot_replace_the_manifest(corpus, bucket, monkeypatch):
    monkeypatch.setattr(locking, "exclusive", lambda _: contextlib.nullcontext())
    append(corpus, 0, bucket)
    while_appending(monkeypatch, lambda: append(corpus, 2, bucket))
    with pytest.raises(TlmError, match=r"Another run has written .*manifest\.json|is missing"):
        append(corpus, 1, bucket)
    assert Index(bucket).counts["files"] == ["part-0.jsonl", "part-2.jsonl"]
    assert len(list(Index(bucket).texts())) == 400


def test_a_manifest_in_a_bucket_is_written_only_over_the_one_that_was_read(bucket):
    form = artifacts.Format("thing", 1, ())
    first, second = (artifacts.start(bucket, form, {}, {}) for _ in range(2))
    first.finish({"rows": 1})
    for outdated in (second, artifacts.Folder(bucket, form, {}, {})):
        with pytest.raises(TlmError, match="Another run has written"):
            outdated.finish({"rows": 2})
    assert artifacts.load(bucket, form).counts == {"rows": 1}


def test_of_runs_that_start_at_once_one_gets_the_lease(bucket, monkeypatch):
    def take(_):
        with contextlib.suppress(TlmError):
            return stack.enter_context(locking.exclusive(bucket))

    monkeypatch.setattr(locking, "LEASE_SECONDS", 4.0)
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        assert sum(map(bool, pool.map(take, range(4)))) == 1
    assert not storage.exists(f"{bucket}/.lease")
