"""Vocabularies, models and records in a bucket, which are read through this host's cache."""

import json

import pytest

from tlm_jax import TlmError
from tlm_jax.read import model_files
from tlm_jax.records import vocabulary
from tlm_jax.records.store import Records
from tlm_jax.store import storage

PIECES = [*vocabulary.SPECIAL_TOKENS, "Paris", "paris"]
CASED, LOWER = [[2, 5, 3]], [[2, 6, 3]]


@pytest.fixture
def folder(cloud, tmp_path, monkeypatch):
    """A folder of its own in the emulator's bucket, and an empty cache."""
    for name, value in (cloud | {"TLM_CACHE": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    return f"gs://bucket/{tmp_path.name}"


def put_pieces(folder, pieces):
    storage.write_bytes(f"{folder}/vocab.txt", "\n".join(pieces).encode())


@pytest.mark.parametrize("name", ["", "/vocab.txt"])
@pytest.mark.parametrize("remote", [True, False])
def test_a_vocab_txt_follows_its_options_and_its_changes(folder, tmp_path, name, remote):
    folder = folder if remote else str(tmp_path / "model")
    put_pieces(folder, PIECES)
    assert vocabulary.find(folder + name).encode(["Paris"]) == LOWER
    for lower_case, wanted in (False, CASED), (True, LOWER):
        storage.write_json(f"{folder}/tokenizer_config.json", {"do_lower_case": lower_case})
        assert vocabulary.find(folder + name).encode(["Paris"]) == wanted
    put_pieces(folder, [*vocabulary.SPECIAL_TOKENS, "paris", "Paris"])
    assert vocabulary.find(folder + name).encode(["Paris"]) == [[2, 5, 3]]


@pytest.mark.parametrize("name", ["", "/tokenizer.json"])
def test_a_tokenizer_that_changes_is_read_again(folder, name):
    for text in "ships and sails", "soup with salt":
        trained = vocabulary.train([text], 64)
        trained.save(folder)
        assert vocabulary.find(folder + name).hash == trained.hash


@pytest.mark.parametrize("name", ["vocab.txt", "tokenizer.json"])
def test_a_missing_vocabulary_is_named(folder, name):
    with pytest.raises(TlmError, match=f"{folder}/{name} is missing"):
        vocabulary.find(f"{folder}/{name}")


def test_a_models_file_is_fetched_once_for_each_content(folder, monkeypatch):
    opened, open_read = [], storage.open_read
    monkeypatch.setattr(storage, "open_read", lambda path: opened.append(path) or open_read(path))
    for layers in 1, 1, 2, 1:
        storage.write_json(f"{folder}/config.json", {"layers": layers})
        with open(model_files.model_file(folder, "config.json")) as file:
            assert json.load(file) == {"layers": layers}
    assert len(opened) == 2


def test_a_file_that_changes_while_it_is_fetched_is_not_cached(folder, tmp_path, monkeypatch):
    path, open_read = f"{folder}/config.json", storage.open_read
    storage.write_bytes(path, b"old")
    monkeypatch.setattr(
        storage, "open_read", lambda path: storage.write_bytes(path, b"new") or open_read(path)
    )
    with pytest.raises(TlmError, match="changed while it was being read"):
        storage.local_copy(path)
    assert not list((tmp_path / "cache" / "files").iterdir())


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".index.npy", lambda data: data[:-1] + b"\xff", "is damaged"),
        (".tfrecord", lambda data: data[:20] + b"\xff" + data[21:], "record 0 is corrupt"),
        (".index.npy", None, "is missing"),
    ],
)
def test_records_work_once_a_damaged_file_is_copied_again(folder, records, suffix, damage, message):
    for file in filter(lambda path: path.is_file(), records.rglob("*")):
        storage.write_bytes(f"{folder}/{file.relative_to(records)}", file.read_bytes())
    good = min(records.glob(f"external/*{suffix}"))
    remote = f"{folder}/external/{good.name}"
    if damage:
        storage.write_bytes(remote, damage(good.read_bytes()))
    else:
        storage.remove(remote)
    with pytest.raises(TlmError, match=message):
        Records(folder).external[0]
    storage.write_bytes(remote, good.read_bytes())
    assert Records(folder).external[0] == Records(records).external[0]
