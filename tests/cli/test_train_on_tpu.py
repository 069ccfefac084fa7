"""tools/train_on_tpu.sh, against a stand-in for gcloud whose slices are files."""

import os
import shlex
import signal
import subprocess
import time

import pytest

from tests.support import ROOT

# The file `script` has a line for each step that goes wrong, in order: the step, and its outcome.
GCLOUD = r"""#!/bin/bash
cd "$(dirname "$0")"
step=$4 name=$5
case "${11}" in *.main*) step=train ;; *"tlm check"*) step=check ;; *uv*) step=install ;; esac
[[ $step == list ]] && { cat slices/* 2>/dev/null; exit 0; }
echo $step >> calls
[[ $step == train ]] && echo "${11}" > command
read -r wanted outcome < script
[[ $wanted == $step ]] && sed -i 1d script || outcome=ok
[[ $step == create && $outcome != refused ]] && echo READY > slices/$name
case $outcome in
ok) [[ $step != delete ]] || rm slices/$name ;;
preempted) echo PREEMPTED > slices/$name; exit 1 ;;
hangs) exec sleep 30 ;;
refused) exit 1 ;;
*) exit $outcome ;;
esac
"""
WHOLE = "create install check train delete"
TASK = "--config.task.path=it's; $(a) file.csv"


def start(folder, script, *flags):
    (folder / "slices").mkdir()
    (folder / "calls").touch()
    (folder / "script").write_text("".join(f"{line}\n" for line in script))
    (folder / "gcloud").write_text(GCLOUD)
    (folder / "gcloud").chmod(0o755)
    own = "--zone z --type t --runtime r --source s --workdir gs://b/run --pause 0 --tries 3 --spot"
    return subprocess.Popen(
        [ROOT / "tools/train_on_tpu.sh", *own.split(), *flags, "--", "--config", "tpu", TASK],
        env=os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"},
        stderr=subprocess.PIPE,
        text=True,
    )


def calls(folder):
    return " ".join((folder / "calls").read_text().split())


@pytest.mark.parametrize(
    ("script", "steps", "status"),
    [
        ([], WHOLE, 0),
        (["train preempted"], f"{WHOLE} {WHOLE}", 0),
        (["train 75"], f"{WHOLE} {WHOLE}", 0),
        (
            ["install preempted", "create refused"],
            f"create install delete create delete {WHOLE}",
            0,
        ),
        (["train preempted"] * 3, f"{WHOLE} {WHOLE} {WHOLE}", 1),
        (["train 2"], WHOLE, 1),
        (["check 1"], "create install check delete", 1),
        (["create refused"], "create delete", 1),
        (["create 1"], "create delete", 1),  # gcloud gave up, but the slice was made
        (["delete 1"], f"{WHOLE} delete", 0),
    ],
)
def test_no_slice_is_left_however_the_job_ends(tmp_path, script, steps, status):
    process = start(tmp_path, script)
    process.communicate()
    assert (calls(tmp_path), process.returncode) == (steps, status)
    assert not list((tmp_path / "slices").iterdir())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("step", ["create", "train"])
def test_a_signal_deletes_the_slice(tmp_path, step, number):
    process = start(tmp_path, [f"{step} hangs"])
    while (tmp_path / "script").read_text() or not list((tmp_path / "slices").iterdir()):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(number)
    process.communicate()
    assert process.returncode == 128 + number and not list((tmp_path / "slices").iterdir())


def test_a_slice_that_cannot_be_deleted_is_named_with_the_command(tmp_path):
    process = start(tmp_path, ["delete 1"] * 10)
    _, errors = process.communicate()
    (left,) = (tmp_path / "slices").iterdir()
    assert process.returncode == 3 and f"tpu-vm delete {left.name} --zone z" in errors


def test_the_jobs_flags_reach_it_as_they_were_typed(tmp_path):
    start(tmp_path, []).communicate()
    words = shlex.split((tmp_path / "command").read_text())
    assert words[3:] == ["--workdir", "gs://b/run", "--config", "tpu", TASK]


def test_a_workdir_on_the_slice_is_refused_before_anything_is_made(tmp_path):
    process = start(tmp_path, [], "--workdir", "runs/tpu")
    assert "must be on gs://" in process.communicate()[1] and not calls(tmp_path)
