import gzip
import os
import shutil
import sys

import pytest

import tlm_jax
from tests.support import contents, write_corpus, write_jsonl
from tlm_jax import TlmError
from tlm_jax.select import shards
from tlm_jax.select.index import Index

SMALL = {"shard_mb": 0.01}


def texts(index):
    return list(Index(index).texts())


def stamps(index):
    return {path.name: path.stat().st_mtime_ns for path in (index / "shards").glob("*.arrow")}


def test_the_same_corpus_anywhere_gives_the_same_bytes(corpus, index, tmp_path):
    tlm_jax.build_index(shutil.copytree(corpus, tmp_path / "moved"), tmp_path / "index", threads=1)
    assert contents(tmp_path / "index") == contents(index)


def test_an_interrupted_build_continues_from_its_shards(corpus, tmp_path, monkeypatch):
    tlm_jax.build_index(corpus, tmp_path / "whole", **SMALL)
    invert, calls = shards._invert, []

    def invert_or_stop(*arguments):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return invert(*arguments)

    monkeypatch.setattr(shards, "_invert", invert_or_stop)
    with pytest.raises(KeyboardInterrupt):
        tlm_jax.build_index(corpus, tmp_path / "index", threads=1, **SMALL)
    done = stamps(tmp_path / "index")
    with pytest.raises(TlmError, match="unfinished"):
        Index(tmp_path / "index")
    tlm_jax.build_index(corpus, tmp_path / "index", **SMALL)
    assert len(done) == 4 and done.items() < stamps(tmp_path / "index").items()
    assert contents(tmp_path / "index") == contents(tmp_path / "whole")


def test_appending_equals_building_at_once(corpus, index, tmp_path):
    tlm_jax.build_index(corpus / "part-0.jsonl", tmp_path)
    with pytest.raises(TlmError, match=r"part-1.jsonl was absent.*--append"):
        tlm_jax.build_index(corpus, tmp_path)
    done = stamps(tmp_path)
    for _ in range(2):
        tlm_jax.build_index(corpus, tmp_path, append=True)
    assert done.items() < stamps(tmp_path).items()
    assert (texts(tmp_path), Index(tmp_path).fingerprint) == (
        texts(index),
        Index(index).fingerprint,
    )


def test_a_failed_append_leaves_the_index_usable(corpus, tmp_path):
    tlm_jax.build_index(corpus, tmp_path / "index")
    before = texts(tmp_path / "index")
    (tmp_path / "new.jsonl").write_text('{"text": "fine"}\n' * 100 + '{"te')
    with pytest.raises(TlmError, match=r"new.jsonl, line 101"):
        tlm_jax.build_index(tmp_path / "new.jsonl", tmp_path / "index", append=True)
    assert texts(tmp_path / "index") == before


@pytest.mark.parametrize("remedy", ["mend", "remove", "skip"])
def test_a_truncated_file_is_named_and_finished_shards_are_kept(tmp_path, remedy):
    corpus, index = write_corpus(tmp_path / "corpus"), tmp_path / "index"
    whole, bad = (
        gzip.compress((corpus / "part-1.jsonl").read_bytes() * 20),
        corpus / "part-9.jsonl.gz",
    )
    bad.write_bytes(whole[:-30])
    with pytest.raises(TlmError, match=r"part-9.jsonl.gz is truncated.*--skip_bad_files"):
        tlm_jax.build_index(corpus, index, **SMALL)
    done = stamps(index)
    if remedy == "mend":
        bad.write_bytes(whole)
    elif remedy == "remove":
        bad.unlink()
    counts = tlm_jax.build_index(corpus, index, skip_bad_files=remedy == "skip", **SMALL)
    assert len(done.items() & stamps(index).items()) >= 6
    assert counts["passages"] == (4600 if remedy == "mend" else 600)
    assert list(counts["skipped"]) == ["part-9.jsonl.gz"] * (remedy == "skip")


def test_bad_input_never_costs_the_old_index(corpus, tmp_path):
    tlm_jax.build_index(corpus, index := tmp_path / "index")
    before = contents(index)
    (tmp_path / "empty.txt").touch()
    for source, message in [
        (tmp_path / "empty.txt", "corpus is empty"),
        (write_jsonl(tmp_path / "blank.jsonl", [{"text": " "}]), "corpus is empty"),
        (write_jsonl(tmp_path / "odd.jsonl", [{"words": "a"}]), "no text column among 'words'"),
        (tmp_path / "missing", "does not exist"),
    ]:
        with pytest.raises(TlmError, match=message):
            tlm_jax.build_index(source, index, overwrite=True)
    with pytest.raises(TlmError, match="max_words was 100, and is now 5"):
        tlm_jax.build_index(corpus, index, max_words=5)
    assert contents(index) == before


def test_a_damaged_shard_is_named(index, task, tmp_path):
    shard = next((shutil.copytree(index, tmp_path / "index") / "shards").glob("*.arrow"))
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(TlmError, match=f"{shard.name} is damaged"):
        tlm_jax.select_data(tmp_path / "index", task, tmp_path / "out")


def test_an_index_inside_its_corpus_is_not_taken_for_text(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "one"}])
    for _ in range(2):
        assert tlm_jax.build_index(tmp_path, tmp_path / "index")["files"] == ["a.jsonl"]


def test_rows_with_no_text_and_broken_links_are_reported(tmp_path, caplog):
    write_jsonl(tmp_path / "in/a.jsonl", [{"text": "one"}, {"body": "two"}, {"text": ""}])
    (tmp_path / "in/b.txt").write_text("one\n\nparagraph\n")
    (tmp_path / "in/c.txt").symlink_to("nowhere")
    counts = tlm_jax.build_index(tmp_path / "in", tmp_path / "index", skip_bad_files=True)
    assert list(counts["skipped"]) == ["c.txt"]
    assert "a.jsonl: left out 2 rows with no text, the first at line 2" in caplog.text
    assert "b.txt: left out" not in caplog.text


def test_a_pipe_is_refused_as_a_corpus(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TlmError, match="is a pipe"):
        tlm_jax.build_index(tmp_path / "pipe", tmp_path / "index")


def test_appending_a_changed_file_or_another_length(tmp_path, caplog):
    path, index = write_jsonl(tmp_path / "a.jsonl", [{"text": "one"}]), tmp_path / "index"
    tlm_jax.build_index(path, index, max_words=5)
    write_jsonl(path, [{"text": "two"}])
    with pytest.raises(TlmError, match="pass --max_words 5"):
        tlm_jax.build_index(path, index, append=True, max_words=100)
    tlm_jax.build_index(path, index, append=True)
    assert "has another a.jsonl" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf_8(tmp_path):
    write_jsonl(tmp_path / "in" / os.fsdecode(b"caf\xe9.jsonl"), [{"text": "one"}])
    assert tlm_jax.build_index(tmp_path / "in", tmp_path / "index")["files"] == [r"caf\xe9.jsonl"]
