"""A whole job in a process that kills itself at a chosen moment. A fork server preloads this."""

import itertools
import json
import os
import re
import signal
import sys
import threading

from tqdm import tqdm

import tlm_jax.jobs.job
import tlm_jax.select.building
import tlm_jax.select.selection  # noqa: F401
from tests import support

# Each phase begins with the first change to a path that fits its pattern.
PHASES = {
    "index": "",
    "selection": "selection/",
    "records": "records/",
    "joint": r"\.?train_hashes",
    "finetune": "checkpoints/finetune",
    "end": r"\.?dev_predictions",
}
_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "open")


def _changed_path(event, arguments):
    is_reading = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if event not in _CHANGES or is_reading or not isinstance(arguments[0], str | os.PathLike):
        return ""
    return os.fspath(arguments[0])


def run(workdir, keys, phase="", changes=0, delay=0.0):
    """Dies `delay` seconds after so many changes to files in that phase, or as the next begins.

    With no phase it ends, and leaves beside the workdir how many changes each phase made.
    """
    names = list(PHASES)
    counts = dict.fromkeys(names, 0)
    current = 0
    triggers = itertools.count()

    def watch(event, arguments):
        nonlocal current
        path = _changed_path(event, arguments)
        if not path.startswith(f"{workdir}/") or path.endswith(".lock"):
            return
        inner = path.removeprefix(f"{workdir}/")
        fitting = (n for n, pattern in enumerate(PHASES.values()) if re.match(pattern, inner))
        current = max(current, *fitting)
        counts[names[current]] += 1
        is_due = phase and (current > names.index(phase) or counts[phase] > changes)
        if is_due and not next(triggers):
            kill = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))
            kill.start()
            if not delay:
                kill.join()

    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a kill would leak
    sys.addaudithook(watch)
    support.train(workdir, keys, report=True)
    if phase:
        os.kill(os.getpid(), signal.SIGKILL)  # less was left to do than in an unbroken job
    workdir.with_suffix(".json").write_text(json.dumps(counts))
