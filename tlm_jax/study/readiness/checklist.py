"""Runs every check, whichever of them fail, and lays out the results for a bug report."""

import contextlib
import functools
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.sharding import Mesh

from tlm_jax.config.schema import DeviceOptions, Settings
from tlm_jax.errors import StoppedError, TlmError
from tlm_jax.network.runtime import devices, hosts
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.store import storage
from tlm_jax.store.progress import log
from tlm_jax.study.readiness import kernels, machine, speed, trial

Diagnosis = dict[str, Any]  # what `tlm check --json` prints

_SPEED_KEYS = ("tokens_per_second", "share_of_peak")


def _attempt(diagnosis: Diagnosis, name: str, check: Callable[[], dict[str, Any]]) -> bool:
    log.info("Checking: %s.", name)
    start = time.monotonic()
    try:
        outcome = {"ok": True, **check()}
    except StoppedError:
        raise KeyboardInterrupt from None
    except Exception as error:  # whatever a driver or a library raises is the finding
        reason = str(error) if isinstance(error, TlmError) else f"{type(error).__name__}: {error}"
        outcome = {"ok": False, "detail": reason.strip()[:2000]}
    diagnosis["checks"][name] = outcome | {"seconds": round(time.monotonic() - start, 1)}
    return outcome["ok"]


def _attempt_on_all(diagnosis: Diagnosis, name: str, check: Callable[[], dict[str, Any]]) -> bool:
    """Every host ends the check before any goes on, and a failure on one is a failure on all."""
    _attempt(diagnosis, name, check)
    outcomes = hosts.gather(diagnosis["checks"][name])
    for host, outcome in enumerate(outcomes):
        if not outcome["ok"]:
            where = f"On host {host}: " if host else ""
            diagnosis["checks"][name] = outcome | {"detail": where + outcome["detail"]}
            return False
    return True


@contextlib.contextmanager
def _scratch(workdir: str) -> Iterator[str]:
    """A new folder that is removed at the end. Several hosts need one that they share."""
    parent = workdir or (tempfile.gettempdir() if jax.process_count() == 1 else ".")
    folder = f"{storage.resolve(parent)}/tlm-check-{hosts.gather(uuid.uuid4().hex[:8])[0]}"
    try:
        yield folder
    finally:
        with contextlib.suppress(TlmError, OSError):  # a check has told of a store that fails
            hosts.on_leader(lambda: storage.remove(folder))


def _settings_and_mesh() -> tuple[Settings, Mesh]:
    found = devices.find(DeviceOptions())
    settings = speed.settings_for(found[0].platform, len(found))
    return settings, meshes.build(settings.mesh, settings.model, found)


def _check_devices(diagnosis: Diagnosis, join_hosts: Callable[[], None]) -> dict[str, Any]:
    join_hosts()
    on_cpu = speed.settings_for("cpu", 1)
    devices.split_cpu(on_cpu.model.width, on_cpu.stages.values())
    _, mesh = _settings_and_mesh()
    diagnosis |= machine.hardware(mesh)
    machine.check_no_accelerator_is_idle(mesh)
    kinds = ", ".join(f"{count} × {kind}" for kind, count in diagnosis["devices"].items())
    axes = meshes.describe(mesh.shape)
    return {"detail": f"{kinds} in {diagnosis['hosts']} process(es), mesh {axes}"}


def _check_training(diagnosis: Diagnosis, workdir: str) -> None:
    settings, mesh = _settings_and_mesh()
    platform = diagnosis["platform"]
    attempt = functools.partial(_attempt_on_all, diagnosis)
    for kernel in kernels.BY_PLATFORM[platform]:
        attempt(f"{kernel} attention", functools.partial(kernels.check, kernel, mesh))
    with _scratch(workdir) as folder:
        if attempt("train, save, restore", lambda: trial.train(folder)):
            attempt("predict", lambda: trial.predict(folder, platform))
    if attempt("speed", lambda: speed.measure(settings, mesh)):
        diagnosis |= {key: diagnosis["checks"]["speed"][key] for key in _SPEED_KEYS}


def run(workdir: str, join_hosts: Callable[[], None]) -> Diagnosis:
    """`workdir` is where the trial run is saved, or empty for a temporary folder."""
    diagnosis: Diagnosis = machine.software() | {"checks": {}}
    if _attempt(diagnosis, "devices", lambda: _check_devices(diagnosis, join_hosts)):
        _check_training(diagnosis, workdir)
    return {"ok": all(check["ok"] for check in diagnosis["checks"].values()), **diagnosis}


def as_text(diagnosis: Diagnosis) -> str:
    lines = [
        diagnosis["system"],
        ", ".join(f"{name} {version}" for name, version in diagnosis["versions"].items()),
    ]
    lines += [f"{name}={value}" for name, value in diagnosis["environment"].items()]
    lines += ["", "This machine is ready." if diagnosis["ok"] else "This machine is NOT ready."]
    for name, check in diagnosis["checks"].items():
        mark = "ok" if check["ok"] else "FAILED"
        lines.append(f"{mark:<8}{name:<22}{check['seconds']:>5.0f} s  {check['detail']}")
    return "\n".join(lines)
