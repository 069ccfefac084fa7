"""Keeps what a job writes no more readable than what it reads.

Within `job()`, `reads` is told of each input and `writes` of each output. Whenever they leave
fewer people who may read the outputs, the process's umask is narrowed, which binds other libraries
too, and what we have already written there is closed. Nothing is ever opened up again.
"""

import contextlib
import dataclasses
import glob
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

_OWNER = -1  # in place of a group's id, where a barrier lets no group through
_ALL_BUT_OWNER = 0o077
_OTHERS = 0o007

# What any output folder may hold. It is named here because the modules that write it import this.
MANIFEST = "manifest.json"
LOCK = ".lock"
DRAFT = ".replacement"
NOTE_SUFFIX = ".crc32c"
UNFINISHED_SUFFIX = ".unfinished"
_IN_ANY_OUTPUT = (LOCK, DRAFT, f".*{NOTE_SUFFIX}", f".*{UNFINISHED_SUFFIX}")


@dataclasses.dataclass(frozen=True)
class _Barrier:
    """Stands for a file or folder that keeps out everyone but its owner and `group`."""

    path: Path
    group: int


def _has_acl(path: Path, kind: str) -> bool:
    try:
        return hasattr(os, "listxattr") and f"system.posix_acl_{kind}" in os.listxattr(path)
    except OSError:  # the file system has no such lists
        return False


def _barriers(path: str) -> Iterator[_Barrier]:
    """Yields the file if not everyone can read it, and each folder that not everyone can enter."""
    real = Path(os.path.realpath(path))
    for place in (Path(path), *real.parents):
        try:
            status = place.stat()
        except OSError:  # reading it will say why
            continue
        bit = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
        if not status.st_mode & bit << 3:
            yield _Barrier(place, _OWNER)
        elif not status.st_mode & bit:
            # With an access list, the group's bits are only a bound on what the list grants.
            yield _Barrier(place, _OWNER if _has_acl(place, "access") else status.st_gid)


def _gives_group(output: Path, group: int) -> bool:
    """Returns whether a new file at `output` gets that group, and is open to no other."""
    folder = next(place for place in (output, *output.parents) if place.is_dir())
    status = folder.stat()
    given = status.st_gid if status.st_mode & stat.S_ISGID else os.getegid()
    return given == group and not _has_acl(folder, "default")


def _ours(folder: Path, patterns: Iterable[str]) -> set[Path]:
    """Returns all that the patterns match, and each folder up to `folder` that has nothing else."""
    found = set()
    for pattern in patterns:
        for name in glob.glob(pattern, root_dir=folder):
            is_nested = name.endswith(f"/{MANIFEST}")
            found.add((folder / name).parent if is_nested else folder / name)
    above = {place for path in found for place in path.parents if place.is_relative_to(folder)}
    below = {inner for path in found if not path.is_symlink() for inner in path.rglob("*")}
    for place in sorted(above | {folder}, reverse=True):
        if place.is_dir() and found.issuperset(place.iterdir()):
            found.add(place)
    return found | below


def _close(path: Path, group: int) -> None:
    with contextlib.suppress(FileNotFoundError):  # a draft, or a checkpoint that has been pruned
        status = path.lstat()
        is_shared = status.st_gid == group and not _has_acl(path, "access")
        closed = status.st_mode & ~(_OTHERS if is_shared else _ALL_BUT_OWNER)
        is_ours = os.geteuid() in (0, status.st_uid) and not path.is_symlink()
        if closed != status.st_mode and is_ours:
            # A disk that is read-only, or has no modes, must not stop the job.
            with contextlib.suppress(OSError):
                path.chmod(stat.S_IMODE(closed))


@dataclasses.dataclass
class _Jobs:
    """Tracks what the running jobs have read and written, together, since they share the umask.

    Attributes:
        outputs: for each folder or file, the patterns of what is ours in it.
        group: the one that may read the outputs, or `_OWNER`. It is None if everyone may.
        umask: the user's own, while we have narrowed it.
    """

    running: int = 0
    inputs: set[str] = dataclasses.field(default_factory=set)
    barriers: set[_Barrier] = dataclasses.field(default_factory=set)
    outputs: dict[Path, set[str]] = dataclasses.field(default_factory=dict)
    group: int | None = None
    umask: int | None = None

    @property
    def closed_bits(self) -> int:
        return {None: 0, _OWNER: _ALL_BUT_OWNER}.get(self.group, _OTHERS)

    def _allowed_group(self) -> int | None:
        # A folder above both an input and an output guards the one as well as the other.
        groups = {
            barrier.group
            for barrier in self.barriers
            if not all(barrier.path in (out, *out.parents) for out in self.outputs)
        }
        if not groups:
            return None
        group = groups.pop()
        is_kept = not groups and all(_gives_group(out, group) for out in self.outputs)
        return group if is_kept else _OWNER

    def narrow(self) -> None:
        group = self._allowed_group()
        if group == self.group:
            return
        if self.umask is None:
            self.umask = os.umask(_ALL_BUT_OWNER)
        self.group = group
        os.umask(self.umask | self.closed_bits)
        self.close(self.outputs)

    def close(self, outputs: Iterable[Path]) -> None:
        if self.group is not None:
            for out in outputs:
                for path in _ours(out, self.outputs[out]):
                    _close(path, self.group)

    def make_parents(self, output: Path) -> None:
        """Makes the folders above an output as the user would, since others may join it there."""
        if self.umask is None:
            return
        for folder in reversed([place for place in output.parents if not place.exists()]):
            with contextlib.suppress(OSError):  # writing the output will say what is wrong
                folder.mkdir()
                folder.chmod(stat.S_IMODE(folder.stat().st_mode) | 0o777 & ~self.umask)


_jobs = _Jobs()
_lock = threading.RLock()
_cache_folders: set[Path] = set()
_published: set[str] = set()


@contextlib.contextmanager
def job() -> Iterator[None]:
    """Surrounds a command or a public function, and gives the user's umask back after it."""
    global _jobs
    with _lock:
        _jobs.running += 1
    try:
        yield
    finally:
        with _lock:
            _jobs.running -= 1
            if not _jobs.running:
                ended, _jobs = _jobs, _Jobs()
                if ended.umask is not None:
                    os.umask(ended.umask)
                ended.close(ended.outputs)  # a folder's default access list overrides the umask


def close_cache(folder: Path) -> None:
    """Keeps a folder of the cache to its owner. Its files then count as no input or output."""
    _cache_folders.add(folder.resolve())
    _close(folder.resolve(), _OWNER)


def published(path: str) -> str:
    """Returns the path of a download from the hub, whose place in a home folder is no barrier."""
    _published.add(path)
    return path


def _is_cached(path: Path) -> bool:
    return not _cache_folders.isdisjoint(path.parents)


def reads(path: str) -> None:
    """Notes an input. One in a bucket counts as private, since no mode says who can read it."""
    with _lock:
        if not _jobs.running or path in _jobs.inputs or path in _published:
            return
        if path.startswith("gs://"):
            found = {_Barrier(Path("gs:"), _OWNER)}
        elif os.path.exists(path) and not _is_cached(Path(os.path.realpath(path))):
            found = set(_barriers(path))
        else:
            return
        _jobs.inputs.add(path)
        if found - _jobs.barriers:
            _jobs.barriers |= found
            _jobs.narrow()


def writes(path: str, ours: Iterable[str] = ()) -> None:
    """Notes an output, before anything is written there.

    Args:
        path: a folder or a file.
        ours: the patterns of what an earlier job may have written in the folder. One that ends in
            `/manifest.json` stands for the folder of that manifest. All else is the user's.
    """
    with _lock:
        if not _jobs.running or "://" in path:
            return
        output = Path(os.path.realpath(path))
        patterns = {*_IN_ANY_OUTPUT, *ours, *([MANIFEST] if ours else [])}
        is_inside = not _jobs.outputs.keys().isdisjoint(output.parents)
        is_known = patterns <= _jobs.outputs.get(output, set())
        if is_known or (is_inside and not ours) or _is_cached(output):
            return
        _jobs.outputs.setdefault(output, set()).update(patterns)
        _jobs.narrow()
        _jobs.close([output])
        if not is_inside:
            _jobs.make_parents(output)


def opener(path: str, flags: int) -> int:
    """Opens a file for `open`, with a mode that binds even where an access list beats the umask."""
    return os.open(path, flags, 0o666 & ~_jobs.closed_bits)
