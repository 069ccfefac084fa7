"""`metrics.jsonl` and TensorBoard's events. After a restart, no step is in them twice."""

import itertools
import json
import time
from typing import Any

import google_crc32c

from tlm_jax.config.schema import STAGE_NAMES
from tlm_jax.records import tfrecord
from tlm_jax.store import checksums, notes, storage

METRICS_FILE = "metrics.jsonl"
EVENTS_FOLDER = "tensorboard"
_UPLOAD_EVERY_SECONDS = 30


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _new_event(**fields: Any) -> Any:
    from tensorboardX.proto import event_pb2  # slow to import, and predicting needs none

    return event_pb2.Event(**fields)


def _event(row: dict[str, Any]) -> bytes:
    event = _new_event(wall_time=row["time"], step=row["step"])
    for name, value in row.items():
        if name not in ("stage", "step", "time"):
            event.summary.value.add(tag=f"{row['stage']}/{name}", simple_value=value)
    return tfrecord.frame(event.SerializeToString())


def _noted_lines(lines: list[bytes], noted: list[str]) -> list[bytes] | None:
    """The first lines that have the noted checksum. Any others are after the last checkpoint."""
    crcs = itertools.accumulate(lines, google_crc32c.extend, initial=0)
    return next((lines[:n] for n, crc in enumerate(crcs) if f"{crc:08x}" in noted), None)


def read(run: str) -> list[dict[str, Any]]:
    """Those of an unfinished run are verified here, and the rest by `Run.logs`."""
    path = f"{run}/{METRICS_FILE}"
    if not storage.exists(path):
        return []
    remedy = "Restore it from a copy, or delete it to go on without it."
    whole_lines = storage.read_bytes(path).split(b"\n")[:-1]  # the last piece may be torn
    lines = [line + b"\n" for line in whole_lines]
    noted = notes.read(path)
    kept = lines if noted is None else _noted_lines(lines, noted)
    if kept is None:
        raise checksums.DamageError(f"{path} {checksums.CHANGED}. {remedy}")
    try:
        return [json.loads(line) for line in kept]
    except ValueError as error:
        raise checksums.DamageError(f"{path} is damaged ({error}). {remedy}") from error


class Logs:
    """The logs of a run, cut back to the step that its stage continues from."""

    def __init__(self, run: str, stage: str, step: int) -> None:
        position = STAGE_NAMES.index(stage), step or -1
        rows = [r for r in read(run) if (STAGE_NAMES.index(r["stage"]), r["step"]) <= position]
        version = _new_event(file_version="brain.Event:2").SerializeToString()
        self._stage = stage
        self._written = time.monotonic()
        self._remote = storage.is_remote(run)
        self._metrics_path = f"{run}/{METRICS_FILE}"
        self._events_path = f"{run}/{EVENTS_FOLDER}/events.out.tfevents.tlm"
        self._pieces = {
            self._metrics_path: [_line(row) for row in rows],
            self._events_path: [tfrecord.frame(version), *map(_event, rows)],
        }
        self._note()  # first, since the longer log that is there now begins with the same rows
        self._rewrite()

    def _note(self) -> None:
        rows = b"".join(self._pieces[self._metrics_path])
        notes.write(self._metrics_path, [checksums.of_bytes(rows)])

    def _rewrite(self) -> None:
        for path, pieces in self._pieces.items():
            storage.write_bytes(path, b"".join(pieces))

    def _append(self, path: str, piece: bytes) -> None:
        self._pieces[path].append(piece)
        if not self._remote:
            with open(path, "ab") as file:
                file.write(piece)

    def write(self, step: int, values: dict[str, float]) -> None:
        row = {"stage": self._stage, "step": step, **values, "time": round(time.time(), 3)}
        self._append(self._metrics_path, _line(row))
        self._append(self._events_path, _event(row))
        if time.monotonic() > self._written + _UPLOAD_EVERY_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._remote:  # an object cannot be appended to
            self._rewrite()
        self._note()
        self._written = time.monotonic()
