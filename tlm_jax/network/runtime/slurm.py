"""Which of a node's GPUs a task of a Slurm step takes.

Left alone, JAX gives a task the GPU that has the task's number on its node. That leaves all but
one GPU idle when a node has one task, and names a missing GPU when each task sees only its own.
"""

import os
import re

from tlm_jax.errors import TlmError
from tlm_jax.network.runtime import allocator
from tlm_jax.store.progress import log


def _tasks_on_this_node() -> int:
    """Slurm writes `2(x3),1` for three nodes of two tasks and a node of one."""
    counts: list[int] = []
    for tasks, nodes in re.findall(
        r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"]
    ):
        counts += [int(tasks)] * int(nodes or 1)
    return counts[int(os.environ["SLURM_NODEID"])]


def _visible_gpus() -> int:
    for variable in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        if variable in os.environ:
            names = os.environ[variable].split(",")
            return sum(name not in ("", "-1", "NoDevFiles") for name in names)
    return allocator.gpu_count()


def _sees_only_its_own(visible: int) -> bool:
    """As it does after `--gpus-per-task` or `--gpu-bind`."""
    per_task = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # may be TYPE:COUNT
    if per_task == str(visible):
        return True
    if on_node := os.environ.get("SLURM_GPUS_ON_NODE"):
        return visible < int(on_node)
    return visible == 1


def own_gpus() -> list[int] | None:
    """JAX's `local_device_ids`: an empty list takes all that are visible, and None lets JAX say."""
    described = {"SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID", "SLURM_LOCALID"} <= set(os.environ)
    if os.environ.get("JAX_LOCAL_DEVICE_IDS") or not described:
        return None
    tasks = _tasks_on_this_node()
    visible = _visible_gpus()
    if tasks == 1 or not visible or _sees_only_its_own(visible):
        return []
    each, idle = divmod(visible, tasks)
    advice = "Start one task for each node, or one for each GPU."
    if not each:
        raise TlmError(f"Slurm started {tasks} tasks on a node with {visible} GPUs. {advice}")
    if idle:
        log.warning("%d tasks leave %d of a node's %d GPUs idle. %s", tasks, idle, visible, advice)
    first = int(os.environ["SLURM_LOCALID"]) * each
    return list(range(first, first + each))
