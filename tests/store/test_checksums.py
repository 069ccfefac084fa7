import contextlib
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import contents, flip
from tlm_jax import TlmError
from tlm_jax.store import artifacts, checksums, locking, notes

FORMAT = artifacts.Format("thing", 1, ("part-*", "deep", "work"), unlisted=("work",))
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)


def make(path, files=("part-0", "deep/er/one", "work/scrap", "theirs")):
    with artifacts.writing(path, FORMAT, {"size": 1}, {}) as folder:
        for name in files:
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_text("123456789")
        return folder.finish({"rows": 3})


@given(VALUES, st.integers(0, 10**6))
def test_a_json_file_with_a_flipped_bit_is_refused_or_the_same(tmp_path, value, bit):
    checksums.write_json(str(path := tmp_path / "a.json"), {"value": value})
    assert checksums.read_json(str(path)) == {"value": value}
    flip(path, bit // 8 % path.stat().st_size, bit % 8)
    with contextlib.suppress(checksums.DamageError):
        assert checksums.read_json(str(path)) == {"value": value}


def test_every_owned_file_is_listed_and_verified_when_read(tmp_path):
    check_value = "e3069283"  # of CRC-32C
    assert make(tmp_path).checksums == {"deep/er/one": check_value, "part-0": check_value}
    folder = artifacts.load(tmp_path, FORMAT)
    assert folder.read("part-0") == b"123456789"
    flip(tmp_path / "part-0")
    (tmp_path / "deep/er/one").unlink()
    for read in (folder.read, folder.verified):
        with pytest.raises(TlmError, match=f"{tmp_path}/part-0 is damaged.*Restore it"):
            read("part-0")
        with pytest.raises(TlmError, match=r"deep/er/one is missing.*Restore it"):
            read("deep/er/one")


def test_no_flipped_bit_or_lost_key_of_a_manifest_passes(tmp_path):
    clean, path = make(tmp_path, ["part-0"]), tmp_path / "manifest.json"
    whole = path.read_bytes()
    manifest = json.loads(whole)
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole))
    ]
    lacking = [json.dumps({k: v for k, v in manifest.items() if k != key}) for key in manifest]
    for data in [*flipped, *map(str.encode, lacking)]:
        path.write_bytes(data)
        with pytest.raises(TlmError, match=f"{path} is damaged"):
            artifacts.load(tmp_path, FORMAT)
    path.write_bytes(whole.replace(b"\n", b"\r\n"))
    assert artifacts.load(tmp_path, FORMAT) == clean


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("renames", range(4))
def test_a_file_that_is_replaced_is_verified_wherever_that_is_stopped(
    tmp_path, monkeypatch, finished, renames
):
    folder = artifacts.start(tmp_path, FORMAT, {}, {}).put("part-0", b"old")
    folder = folder.finish({"rows": 1}) if finished else folder
    replace, allowed = os.replace, iter(range(renames))

    def replace_or_stop(*paths):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", replace_or_stop)
    with contextlib.suppress(KeyboardInterrupt):
        folder.put("part-0", b"new")
    folder = artifacts.peek(str(tmp_path), FORMAT)
    assert folder.read("part-0") == (b"old" if renames < 2 else b"new")
    flip(tmp_path / "part-0")
    with pytest.raises(TlmError, match="part-0 is damaged"):
        folder.read("part-0")


def test_damaged_work_is_not_reused_and_notes_do_not_last(tmp_path, caplog):
    folder = artifacts.start(tmp_path, FORMAT, {}, {})
    paths = [str(tmp_path / name) for name in ("part-0", "part-1")]
    for path in paths:
        notes.write_bytes(path, b"work")
    assert notes.reusable(*paths)
    flip(tmp_path / "part-1")
    assert not notes.reusable(*paths) and "part-1 is damaged" in caplog.text
    folder.finish({"rows": 1})
    assert list(contents(tmp_path)) == ["manifest.json", "part-0"]


def test_only_a_writer_needs_the_lock(tmp_path):
    make(tmp_path)
    with locking.exclusive(str(tmp_path)):
        with artifacts.writing(tmp_path, FORMAT, {"size": 1}, {}) as folder:
            assert folder.finished
        with (
            pytest.raises(TlmError, match="in use by another run"),
            artifacts.writing(tmp_path, FORMAT, {"size": 2}, {}, overwrite=True),
        ):
            pass
    assert artifacts.load(tmp_path, FORMAT).read("part-0")
