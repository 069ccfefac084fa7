"""Who can read what a job writes, by the modes of its inputs and of the folders above them."""

import json
import os
import shutil
import stat
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tlm_jax.store import escaping, locking, privacy, storage

OTHER_GROUP = 54321
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file any group.")
pytestmark = pytest.mark.usefixtures("ordinary_umask")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def source(tmp_path, file_mode=0o644, folder_mode=0o755):
    path = tmp_path / "data/texts.txt"
    path.parent.mkdir()
    path.write_text("a secret")
    path.chmod(file_mode)
    path.parent.chmod(folder_mode)
    return path


def copy(path, out):
    """Returns the modes that the folder, our file and another library's have during the job."""
    with privacy.job(), locking.exclusive(str(out)):
        storage.write_bytes(f"{out}/ours", storage.read_bytes(str(path)))
        (out / "theirs").write_text("")
        return mode(out), mode(out / "ours"), mode(out / "theirs")


PUBLIC = (0o755, 0o644, 0o644)
GROUP = (0o750, 0o640, 0o640)
PRIVATE = (0o700, 0o600, 0o600)


@pytest.mark.parametrize(
    ("file_mode", "folder_mode", "wanted"),
    [
        (0o644, 0o755, PUBLIC),
        (0o444, 0o711, PUBLIC),
        (0o640, 0o755, GROUP),
        (0o644, 0o750, GROUP),
        (0o600, 0o755, PRIVATE),
        (0o604, 0o755, PRIVATE),
        (0o644, 0o700, PRIVATE),
        (0o640, 0o744, PRIVATE),
    ],
)
def test_an_output_is_as_closed_as_its_input(tmp_path, file_mode, folder_mode, wanted):
    assert copy(source(tmp_path, file_mode, folder_mode), tmp_path / "out") == wanted


def test_a_folder_that_guards_both_changes_no_mode(tmp_path):
    path = source(tmp_path, folder_mode=0o700)
    assert copy(path, path.parent / "out") == PUBLIC


def test_a_link_is_as_private_as_the_place_that_it_leads_to(tmp_path):
    (tmp_path / "link").symlink_to(source(tmp_path, folder_mode=0o700))
    assert copy(tmp_path / "link", tmp_path / "out") == PRIVATE


@as_root
def test_another_group_never_takes_the_place_of_the_inputs(tmp_path):
    path = source(tmp_path, 0o640)
    (team := tmp_path / "team").mkdir()
    os.chown(team, -1, OTHER_GROUP)
    team.chmod(0o2755)
    assert copy(path, team / "a")[1:] == PRIVATE[1:]
    os.chown(path, -1, OTHER_GROUP)
    assert copy(path, tmp_path / "b") == PRIVATE
    assert copy(path, team / "c")[1:] == GROUP[1:]


def test_a_default_access_list_does_not_open_a_file(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    entries = b"".join(struct.pack("<HHi", tag, 7, -1) for tag in (0x01, 0x04, 0x20))
    try:
        os.setxattr(shared, "system.posix_acl_default", struct.pack("<I", 2) + entries)
    except (AttributeError, OSError):
        pytest.skip("This file system has no access lists.")
    assert copy(source(tmp_path, 0o600), shared / "out")[:2] == PRIVATE[:2]


def test_the_folders_above_an_output_are_left_open_for_the_next(tmp_path):
    with privacy.job():
        data = storage.read_bytes(str(source(tmp_path, 0o600)))
        storage.write_bytes(f"{tmp_path}/runs/new/file", data)
    assert [mode(tmp_path / name) for name in ("runs", "runs/new/file")] == [0o755, 0o600]


def test_the_umask_comes_back_after_an_error_and_only_after_the_outer_job(tmp_path):
    with pytest.raises(KeyError), privacy.job():
        assert copy(source(tmp_path, 0o600), tmp_path / "out") == PRIVATE
        (tmp_path / "out/later").write_text("")
        raise KeyError
    assert mode(tmp_path / "out/later") == 0o600


def test_the_cache_is_closed_and_makes_nothing_private(tmp_path, monkeypatch):
    monkeypatch.setenv("TLM_CACHE", str(tmp_path / "cache"))
    (tmp_path / "cache/old").mkdir(parents=True)
    assert mode(storage.cache_dir("old")) == mode(storage.cache_dir("new")) == 0o700
    cached = shutil.copy(source(tmp_path), storage.cache_dir("new"))
    assert copy(Path(cached), tmp_path / "out") == PUBLIC


def test_a_download_from_the_hub_is_public_wherever_it_is_kept(tmp_path):
    path = privacy.published(str(source(tmp_path, folder_mode=0o700)))
    assert copy(path, tmp_path / "out") == PUBLIC


CONTROLS = "\x1b\x7f\x85\x9b\u202e\u2066"


@given(st.text(CONTROLS + 'é\\"u0 '))
def test_stored_text_has_no_control_character_and_json_keeps_its_value(text):
    stored = storage.json_bytes({text: [text]}).decode()
    assert json.loads(stored) == {text: [text]}
    assert stored.count("é") == 2 * text.count("é")
    assert not set(stored + escaping.markdown(text)) & set(CONTROLS)
