import os

import pytest

from tests import killing
from tests.support import contents
from tlm_jax import TlmError
from tlm_jax.store import artifacts, checksums, exports, notes, replacing

FORMAT = artifacts.Format("thing", 1, ("top", "extra", "deep"), numbered=r"deep/\w/part-\d")
OLD = {"top": b"old", "deep/a/part-0": b"old", "deep/b/part-0": b"old"}
NEW = {"top": b"new", "deep/a/part-0": b"new", "deep/c/part-1": b"new"}
THEIRS = {"notes.txt": b"mine", "deep/a/notes.txt": b"mine", "deep/z/part-7": b"mine"}


def put(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def make(path, files, **options):
    """Returns the names that it had to write."""
    with artifacts.writing(path, FORMAT, {"names": list(files)}, {}, **options) as folder:
        missing = [name for name in files if not notes.reusable(f"{folder.path}/{name}")]
        for name in missing:
            notes.write_bytes(f"{folder.path}/{name}", files[name])
        if not folder.finished:
            assert folder.finish({"rows": 1}).path == str(path)
    return missing


def read(path):
    folder = artifacts.load(path, FORMAT)
    return {name: folder.read(name) for name in folder.checksums}


def all_but_manifest(path):
    return {name: data for name, data in contents(path).items() if name != "manifest.json"}


def test_a_kill_at_any_moment_leaves_the_old_or_the_new_and_is_continued(tmp_path):
    make(out := tmp_path / "out", OLD)
    put(out, THEIRS)
    with killing.snapshots(out, tmp_path / "killed") as copies:
        make(out, NEW, overwrite=True)
    assert all_but_manifest(out) == NEW | THEIRS and not (out / "deep/b").exists()
    found = [read(copy) for copy in copies]
    assert found == [OLD] * found.count(OLD) + [NEW] * found.count(NEW)
    rewritten = [len(make(copy, NEW, overwrite=True)) for copy in copies]
    assert set(rewritten[: found.count(OLD)]) == {3, 2, 1, 0} and found.count(NEW) > 4
    for copy in copies:
        assert all_but_manifest(copy) == NEW | THEIRS and not (copy / replacing.DRAFT).exists()


def test_the_draft_of_other_inputs_is_not_continued(tmp_path):
    make(tmp_path, OLD)
    with artifacts.writing(tmp_path, FORMAT, {"names": []}, {}, overwrite=True) as draft:
        draft.put("top", b"stale")
    assert read(tmp_path) == OLD
    make(tmp_path, NEW, overwrite=True)
    assert all_but_manifest(tmp_path) == NEW


def test_an_unfinished_folder_loses_only_files_with_our_names(tmp_path):
    artifacts.start(tmp_path, FORMAT, {}, {})
    put(tmp_path, OLD | {"deep/b/notes.txt": b"mine", "deep/b/.part-1.0123abcd.unfinished": b""})
    make(tmp_path, NEW, overwrite=True)
    assert all_but_manifest(tmp_path) == NEW | {"deep/b/notes.txt": b"mine"}


def test_finishing_does_not_claim_a_users_file(tmp_path):
    artifacts.start(tmp_path, FORMAT, {"names": list(OLD)}, {})
    put(tmp_path, {"deep/a/notes.txt": b"mine"})
    make(tmp_path, OLD)
    assert read(tmp_path) == OLD


@pytest.mark.parametrize("name", ["extra", "deep/c/part-1", "deep/c"])
def test_a_users_file_in_the_way_is_named_and_moving_it_helps(tmp_path, name):
    make(tmp_path, OLD)
    put(tmp_path, {name: b"mine"})
    with pytest.raises(TlmError, match=f"{tmp_path}/{name} is in the way.*Move it"):
        make(tmp_path, NEW, overwrite=True)
    assert read(tmp_path) == OLD
    (tmp_path / name).rename(tmp_path / "moved")
    make(tmp_path, NEW, overwrite=True)
    assert all_but_manifest(tmp_path) == NEW | {"moved": b"mine"}


def test_nothing_is_removed_through_a_link(tmp_path):
    make(out := tmp_path / "out", OLD)
    (out / "deep/b").rename(elsewhere := tmp_path / "elsewhere")
    (out / "deep/b").symlink_to(elsewhere)
    make(out, NEW, overwrite=True)
    assert contents(elsewhere) == {"part-0": b"old"}


@pytest.mark.parametrize("name", ["../victim", "link/victim"])
def test_a_journal_cannot_reach_outside_its_folder(tmp_path, name):
    put(tmp_path, {"victim": b"mine", f"out/{replacing.DRAFT}/manifest.json": b"{}"})
    (tmp_path / "out/link").symlink_to(tmp_path)
    journal = {"old": [name], "new": ["manifest.json"]}
    checksums.write_json(f"{tmp_path}/out/{replacing.DRAFT}/.swap.json", journal)
    with pytest.raises(TlmError, match="leads out of its folder"):
        artifacts.load(tmp_path / "out", FORMAT)
    assert (tmp_path / "victim").exists()


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_by_any_link_and_a_copy_is_no_input(tmp_path, link):
    make(out := tmp_path / "out", OLD)
    link(out / "top", tmp_path / "input")
    with pytest.raises(TlmError, match=f"same file as {out}/top.*give a copy"):
        artifacts.check_spares([f"{tmp_path}/input"], out, FORMAT)
    put(out, {"deep/copy": b"old"})
    artifacts.check_spares([f"{out}/deep/copy"], out, FORMAT)


def test_a_killed_export_never_loads_half_and_is_replaceable(tmp_path):
    old, new = ({"key": data, "a": data, "z": data} for data in (b"old", b"new"))
    exports.write(str(out := tmp_path / "out"), old, "key")
    with killing.snapshots(out, tmp_path / "killed") as copies:
        exports.write(str(out), new, "key")
    assert not all((copy / "key").exists() for copy in copies)
    for copy in copies:
        if not (copy / "key").exists():
            exports.check(str(copy), new, lambda _: (), [], overwrite=True)
        assert {name: (copy / name).read_bytes() for name in new} in (old, new)
        exports.check(str(copy), new, lambda _: (), [], overwrite=True)
