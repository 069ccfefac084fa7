"""Copies a folder as a kill would leave it, before each rename and each removal in it."""

import contextlib
import os
import shutil
import threading
from unittest import mock


@contextlib.contextmanager
def snapshots(folder, into, when=lambda: True):
    """Gives a list that fills with the copies. They lack the locks, which a kill lets go of."""
    copies, states, lock = [], set(), threading.RLock()

    def watching(change):
        def watched(*paths, **options):
            with lock:
                if (str(paths[0]).startswith(str(folder)) or options) and when():
                    state = frozenset((p, p.lstat().st_ino) for p in folder.rglob("*"))
                    if state not in states:
                        states.add(state)
                        copy = into / str(len(copies))
                        ignore = shutil.ignore_patterns(".lock")
                        copies.append(shutil.copytree(folder, copy, symlinks=True, ignore=ignore))
                return change(*paths, **options)

        return watched

    names = ("replace", "remove", "unlink", "rmdir")
    with mock.patch.multiple(os, **{name: watching(getattr(os, name)) for name in names}):
        yield copies
