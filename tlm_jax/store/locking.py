"""Keeps a second writer out of a folder, without a killed one blocking its own restart."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import filelock

from tlm_jax.errors import TlmError
from tlm_jax.store import privacy, storage
from tlm_jax.store.progress import log

LEASE = ".lease"
LEASE_SECONDS = 20.0
_RENEWALS_A_LEASE = 8

Check = Callable[[], None]  # raises if the workdir is no longer ours


def _in_use(workdir: str) -> TlmError:
    return TlmError(
        f"{workdir} is in use by another run, which is writing to it. Wait for that to end, or "
        "choose another folder."
    )


@contextlib.contextmanager
def _file_lock(workdir: str) -> Iterator[Check]:
    """Holds a lock on a local folder. The kernel lets go of it when the process dies."""
    privacy.writes(workdir)
    try:
        os.makedirs(workdir, exist_ok=True)
        held = filelock.FileLock(f"{workdir}/{privacy.LOCK}").acquire(blocking=False)
    except filelock.Timeout:
        raise _in_use(workdir) from None
    except OSError as error:
        raise TlmError(f"Cannot write to {workdir}: {error.strerror}.") from error
    with held:
        yield lambda: None


class _Lease:
    """Locks a remote folder by rewriting an object. One that is unchanged for a term is dead.

    Only durations on one machine are compared, so the hosts' clocks need not agree.
    """

    def __init__(self, workdir: str) -> None:
        self._workdir = workdir
        self._path = f"{workdir}/{LEASE}"
        self._owner = uuid.uuid4().hex.encode()
        self._beat = LEASE_SECONDS / _RENEWALS_A_LEASE
        self._released = threading.Event()
        self._lost = False
        self._generation = 0

    def _read(self) -> bytes:
        self._generation = storage.generation(self._path)
        try:
            return storage.read_bytes(self._path)
        except FileNotFoundError:
            return b""

    def _write(self) -> None:
        """Writes only over what was last read, so of two runs that start at once, one fails."""
        beat = b"%s %d" % (self._owner, time.monotonic_ns())
        storage.replace(self._path, beat, self._generation)

    def _renew(self) -> None:
        while not self._released.wait(self._beat):
            try:
                if (holder := self._read()) and not holder.startswith(self._owner):
                    self._lost = True
                    return
                self._write()
            except Exception as error:  # a passing fault of the store must not end the renewals
                log.warning("Could not renew the lease on %s: %s", self._workdir, error)

    def _check(self) -> None:
        if self._lost:
            raise _in_use(self._workdir)

    @contextlib.contextmanager
    def held(self) -> Iterator[Check]:
        if seen := self._read():
            log.info("Waiting up to %d s to see if another run has the folder.", LEASE_SECONDS)
            deadline = time.monotonic() + LEASE_SECONDS
            while (now := self._read()) and time.monotonic() < deadline:
                if now != seen:
                    break
                time.sleep(self._beat / 2)
            if now not in (seen, b""):
                raise _in_use(self._workdir)
        try:
            self._write()
        except storage.ConflictError:
            raise _in_use(self._workdir) from None
        renewer = threading.Thread(target=self._renew, daemon=True)
        renewer.start()
        try:
            yield self._check
        finally:
            self._released.set()
            renewer.join()
            if self._read().startswith(self._owner):
                storage.remove(self._path)


def exclusive(workdir: str) -> contextlib.AbstractContextManager[Check]:
    return _Lease(workdir).held() if storage.is_remote(workdir) else _file_lock(workdir)
