"""Several hosts running one command: starting them, and keeping them in agreement."""

import importlib.util
import itertools
import json
import os
import time
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax._src import distributed, xla_bridge
from jax.experimental import multihost_utils

from tlm_jax.errors import MismatchError, NothingSelectedError, TlmError
from tlm_jax.network.runtime import allocator, devices, slurm
from tlm_jax.store import storage

Result = TypeVar("Result")

_SECONDS_TO_APPEAR = 5  # a network file system may show a new file late
_SHUTDOWN_SECONDS = 30  # how long a host that failed alone waits for the others
_LONGEST_WAIT_MS = 14 * 24 * 3600 * 1000
_ERRORS = (MismatchError, NothingSelectedError, TlmError)  # callers tell these apart
_meetings = itertools.count()


def detected_cluster() -> str | None:
    """Returns `slurm` or `tpu`, from this machine's environment and device files alone."""
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return "slurm"
    allowed = "tpu" in (os.environ.get("JAX_PLATFORMS") or "tpu")
    workers = os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES")
    one_host = "," not in workers if workers else "TPU_SKIP_MDS_QUERY" in os.environ
    alone = one_host and int(os.environ.get("MEGASCALE_NUM_SLICES") or 1) == 1
    usable = allowed and allocator.has_tpu() and importlib.util.find_spec("libtpu")
    return "tpu" if usable and not alone else None


def start(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins the other hosts: as the arguments say, or those of a TPU slice or a Slurm step."""
    devices.prepare()
    given = [value is not None for value in (coordinator, processes, process_id)]
    if any(given) and not all(given):
        raise TlmError("--coordinator, --num_processes and --process_id must be given together.")
    if jax.distributed.is_initialized():
        return
    cluster = detected_cluster()
    if not coordinator and not cluster:
        return
    if xla_bridge.backends_are_initialized():  # as in a notebook that has used JAX
        if not coordinator and cluster == "tpu" and jax.process_count() == 1:
            return
        raise TlmError(
            "Cannot join the other hosts, because this process has used JAX already. Train before "
            "any other use of JAX, or call jax.distributed.initialize() at the start."
        )
    options: dict[str, Any] = {"shutdown_timeout_seconds": _SHUTDOWN_SECONDS}
    if cluster == "slurm":
        options |= {"cluster_detection_method": "slurm", "local_device_ids": slurm.own_gpus()}
    if coordinator:
        options |= {"cluster_detection_method": "deactivate"}
        if coordinator.startswith(("127.", "localhost:")):  # JAX would listen on every interface
            options |= {"coordinator_bind_address": coordinator}
    try:
        jax.distributed.initialize(coordinator, processes, process_id, **options)
    except (RuntimeError, ValueError) as error:
        raise TlmError(f"Cannot join the other hosts: {error}") from error


def count() -> int:
    """Returns the number of hosts. A lone one does not ask JAX, which would fix its devices."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_leader() -> bool:
    return count() == 1 or jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Returns every host's value, which JSON must be able to hold."""
    if count() == 1:
        return [value]
    data = json.dumps(value, default=np.generic.item).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(data))).max())
    padded = np.frombuffer(data.ljust(1 << longest.bit_length()), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def _meet() -> None:
    """Waits for every host, off the devices: a collective may time out before a data step ends."""
    if client := distributed.global_state.client:
        client.wait_at_barrier(f"tlm_jax_{next(_meetings)}", _LONGEST_WAIT_MS)


def on_all(work: Callable[[], Result]) -> Result:
    """Runs `work` on every host. If it fails on one, all fail alike and none is left waiting."""
    if count() == 1:
        return work()
    result: Any = None
    failure = None
    try:
        result = work()
    except (TlmError, OSError) as error:
        message = str(error) if is_leader() else f"On host {jax.process_index()}: {error}"
        failure = message, next((n for n, e in enumerate(_ERRORS) if isinstance(error, e)), -1)
    _meet()
    for message, kind in filter(None, gather(failure)):
        raise _ERRORS[kind](message)
    return result


def only_on_leader(work: Callable[[], Result]) -> Result | None:
    """Runs `work` on the first host while the others wait. They get None.

    The work must not meet the other hosts itself, as by `on_all` or `gather`.
    """
    return on_all(work if is_leader() else lambda: None)


def on_leader(work: Callable[[], Result]) -> Result:
    """Runs `work` on the first host while the others wait, and gives them its result."""
    return gather(only_on_leader(work))[0]


def check_shared(workdir: str) -> None:
    """Checkpoints are written by all hosts together, so all must see the same folder."""
    if count() == 1:
        return
    token = f"{workdir}/.shared-{gather(uuid.uuid4().hex)[0]}"
    on_leader(lambda: storage.write_bytes(token, b"."))
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    while not (seen := storage.exists(token)) and time.monotonic() < deadline:
        time.sleep(0.2)
    blind = [host for host, sees in enumerate(gather(seen)) if not sees]
    on_leader(lambda: storage.remove(token))
    if blind:
        raise TlmError(
            f"The workdir is not shared: host {blind[0]} does not see what host 0 writes there. "
            "Use a gs:// path, or a file system that every host has mounted."
        )
