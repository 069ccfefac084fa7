"""`metrics.jsonl` and TensorBoard's events. After a restart, no step is in them twice."""

import json
import time
from typing import Any

from tensorboardX.proto import event_pb2

from tlm_jax.config.schema import STAGE_NAMES
from tlm_jax.errors import TlmError
from tlm_jax.io import storage
from tlm_jax.records import tfrecord

METRICS_FILE, EVENTS_FOLDER = "metrics.jsonl", "tensorboard"
_UPLOAD_EVERY_SECONDS = 30


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _event(row: dict[str, Any]) -> bytes:
    event = event_pb2.Event(wall_time=row["time"], step=row["step"])
    for name, value in row.items():
        if name not in ("stage", "step", "time"):
            event.summary.value.add(tag=f"{row['stage']}/{name}", simple_value=value)
    return tfrecord.frame(event.SerializeToString())


def read(run: str) -> list[dict[str, Any]]:
    path = f"{run}/{METRICS_FILE}"
    lines = storage.read_bytes(path).split(b"\n")[:-1] if storage.exists(path) else []
    try:
        return [json.loads(line) for line in lines]  # the piece that is dropped may be torn
    except ValueError as error:
        raise TlmError(f"{path} is damaged ({error}). Delete it to go on without it.") from error


class Logs:
    """The logs of a run, cut back to the step that its stage continues from."""

    def __init__(self, run: str, stage: str, step: int) -> None:
        position = STAGE_NAMES.index(stage), step or -1
        rows = [r for r in read(run) if (STAGE_NAMES.index(r["stage"]), r["step"]) <= position]
        version = event_pb2.Event(file_version="brain.Event:2").SerializeToString()
        self._stage, self._remote = stage, storage.is_remote(run)
        self._paths = f"{run}/{METRICS_FILE}", f"{run}/{EVENTS_FOLDER}/events.out.tfevents.tlm"
        self._contents = [[*map(_line, rows)], [tfrecord.frame(version), *map(_event, rows)]]
        self._rewrite()

    def _rewrite(self) -> None:
        for path, pieces in zip(self._paths, self._contents, strict=True):
            storage.write_bytes(path, b"".join(pieces))
        self._written = time.monotonic()

    def write(self, step: int, values: dict[str, float]) -> None:
        row = {"stage": self._stage, "step": step, **values, "time": round(time.time(), 3)}
        for path, pieces, piece in zip(
            self._paths, self._contents, (_line(row), _event(row)), strict=True
        ):
            pieces.append(piece)
            if not self._remote:
                with open(path, "ab") as file:
                    file.write(piece)
        if time.monotonic() > self._written + _UPLOAD_EVERY_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._remote:  # an object cannot be appended to
            self._rewrite()
