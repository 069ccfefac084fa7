"""What Cloud Storage answers on a bad day, from the emulator."""

import asyncio
import types

import pytest

import tlm_jax
from tests.system import servers
from tlm_jax.cli import console
from tlm_jax.store import storage


@pytest.fixture
def bucket(bucket, monkeypatch):
    no_waiting = types.SimpleNamespace(sleep=lambda _: asyncio.sleep(0))
    monkeypatch.setattr("gcsfs.retry.asyncio", no_waiting)
    yield bucket
    servers.FAULTS.clear()


def test_a_conditional_write_whose_answer_was_lost_is_known_for_our_own(bucket):
    path = f"{bucket}/manifest.json"
    generation = 0
    for data in (b"first", b"second"):
        servers.FAULTS.append(servers.Fault(503, is_done_first=True))
        generation = storage.replace(path, data, generation)
        assert not servers.FAULTS and generation == storage.generation(path)
    with pytest.raises(storage.ConflictError):
        storage.replace(path, b"another's", generation + 1)
    assert storage.read_bytes(path) == b"second"


def test_too_many_requests_are_tried_again(bucket, corpus):
    servers.FAULTS.extend([servers.Fault(429)] * 4)
    assert tlm_jax.build_index(corpus, bucket)["passages"] == 600 and not servers.FAULTS


@pytest.mark.parametrize(
    ("status", "advice"),
    [(401, "no valid credentials"), (403, "Storage Object User"), (429, "again later")],
)
def test_a_lasting_refusal_is_one_line(bucket, corpus, capsys, caplog, monkeypatch, status, advice):
    monkeypatch.setattr(console.progress, "show", lambda: None)
    servers.FAULTS.extend([servers.Fault(status)] * 1000)
    with pytest.raises(SystemExit, match="2"):
        console.run(lambda: tlm_jax.build_index(corpus, bucket))
    printed = capsys.readouterr().err.splitlines()  # the emulator's own complaints are there too
    (line,) = (line for line in printed if line.startswith("error: "))
    assert bucket in line and advice in line and "Traceback" not in caplog.text


def test_a_refusal_in_the_middle_of_a_file_is_explained_too(bucket):
    storage.write_bytes(path := f"{bucket}/file", b"some text")
    with storage.open_read(path) as file:
        servers.FAULTS.extend([servers.Fault(429)] * 1000)
        with pytest.raises(ConnectionError, match="again later"):
            file.read()


def test_a_bucket_that_does_not_exist_is_named(bucket):
    servers.FAULTS.extend([servers.Fault(404)] * 1000)
    with pytest.raises(FileNotFoundError, match="no such bucket"):
        storage.write_bytes(f"{bucket}/file", b"text")
