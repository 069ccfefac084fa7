import errno
import os

import pytest

from tlm_jax import TlmError
from tlm_jax.store import artifacts, progress, storage

FORMAT = artifacts.Format("thing", 1, ("part-*",))


def start(path, size=1):
    return artifacts.start(path, FORMAT, {"size": size}, {"files": {"a": "x"}})


def test_a_folder_is_continued_then_reused_and_other_inputs_are_refused(tmp_path):
    assert not start(tmp_path).finished
    start(tmp_path).finish({"rows": 3})
    assert start(tmp_path).counts == {"rows": 3}
    with pytest.raises(TlmError, match=r"size was 1, and is now 2.*--overwrite"):
        start(tmp_path, 2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("part-0", "", "not ours to replace"),
        ("manifest.json", "{", "not valid JSON"),
        ("manifest.json", '{"name": "a web app"}', "not written by tlm-jax"),
        ("manifest.json", '{"kind": "index", "format_version": 1}', "kind 'index'"),
        ("manifest.json", '{"kind": "thing", "format_version": 2}', "newer than the 1"),
    ],
)
def test_a_folder_that_is_not_ours_is_never_overwritten(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with (
        pytest.raises(TlmError, match=message),
        artifacts.writing(tmp_path, FORMAT, {}, {}, overwrite=True),
    ):
        pass
    assert (tmp_path / name).read_text() == content


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_says_why_and_leaves_the_old_file(tmp_path, monkeypatch, code):
    def fail(_):
        raise OSError(code, os.strerror(code))

    (tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(TlmError, match=f"Cannot write .*file: {os.strerror(code)}"):
        storage.write_bytes(str(tmp_path / "file"), b"new")
    assert os.listdir(tmp_path) == ["file"] and (tmp_path / "file").read_text() == "old"


def test_a_remembered_checksum_notices_an_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_REMEMBER_CHECKSUM_BYTES", 0)
    (path := tmp_path / "file").write_text("123456789")
    assert storage.checksum(str(path)) == "e3069283"  # the check value of CRC-32C
    path.write_text("123456780")
    os.utime(path, ns=(1, 1))
    assert storage.checksum(str(path)) != "e3069283"


def test_users_text_cannot_drive_the_terminal():
    assert progress.printable("a\x1b[2J\rb\u202e é\n") == "a\\x1b[2J\\rb\\u202e é\n"
