"""Starting a cluster, through JAX's own start-up code with its sockets replaced."""

import os
from unittest import mock

import jax
import pytest
from jax._src import distributed

from tlm_jax import TlmError
from tlm_jax.network.runtime import hosts

EIGHT = {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7", "SLURM_GPUS_ON_NODE": "8"}


def step(tasks_per_node, local_id):
    """What `srun` sets for a task on the last of three nodes."""
    return {
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_NODELIST": "localhost",
        "SLURM_STEP_NUM_TASKS": "24",
        "SLURM_NTASKS": "24",
        "SLURM_PROCID": "1",
        "SLURM_NODEID": "2",
        "SLURM_STEP_TASKS_PER_NODE": tasks_per_node,
        "SLURM_LOCALID": str(local_id),
    }


def gpus_taken(variables, arguments=(None, None, None)):
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(distributed, "global_state", distributed.State()),
        mock.patch.object(distributed, "_jax") as sockets,
        mock.patch.object(distributed.config, "update") as update,
        mock.patch.object(distributed.xla_bridge, "backends_are_initialized", lambda: False),
    ):
        hosts.start(*arguments)
    sockets.get_distributed_runtime_client.return_value.connect.assert_called_once()
    return dict(call.args for call in update.mock_calls).get("jax_cuda_visible_devices", "all")


@pytest.mark.parametrize(
    ("variables", "taken"),
    [
        (step("1(x3)", 0) | EIGHT, "all"),
        (step("8(x2),1", 0) | EIGHT, "all"),
        (step("8(x3)", 5) | EIGHT, "5"),
        (step("1,2(x2)", 1) | EIGHT, "4,5,6,7"),
        (step("8(x3)", 5) | EIGHT | {"SLURM_GPUS_PER_TASK": "1"}, "5"),  # --gpu-bind=none
        (step("8(x3)", 5) | EIGHT | {"CUDA_VISIBLE_DEVICES": "0"}, "all"),  # --gpus-per-task=1
        (step("2(x3)", 1) | {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "a:2"}, "all"),
        (step("1(x3)", 0) | EIGHT | {"JAX_LOCAL_DEVICE_IDS": "2,3"}, "2,3"),
        (step("4(x3)", 3) | {"CUDA_VISIBLE_DEVICES": ""}, "all"),
    ],
)
def test_slurms_tasks_share_out_all_of_a_nodes_gpus(variables, taken):
    assert gpus_taken(variables) == taken


def test_they_do_so_with_a_coordinator_too():
    assert gpus_taken(step("8(x3)", 5) | EIGHT, ("127.0.0.1:1", 24, 21)) == "5"


def test_tasks_that_do_not_match_the_gpus_are_told(caplog):
    assert gpus_taken(step("3(x3)", 2) | EIGHT) == "4,5"
    assert "leave 2 of a node's 8 GPUs idle" in caplog.text
    with pytest.raises(TlmError, match="9 tasks on a node with 8 GPUs"):
        gpus_taken(step("9(x3)", 0) | EIGHT)


@pytest.mark.parametrize(("cluster", "processes"), [("tpu", 1), ("tpu", 4), ("slurm", 1)])
def test_where_jax_is_running_a_lone_tpu_vm_trains_and_a_cluster_says_why_not(
    monkeypatch, cluster, processes
):
    jax.devices()
    monkeypatch.setattr(hosts, "detected_cluster", lambda: cluster)
    monkeypatch.setattr(jax, "process_count", lambda: processes)
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    if (cluster, processes) == ("tpu", 1):
        hosts.start(None, None, None)
    else:
        with pytest.raises(TlmError, match="has used JAX already"):
            hosts.start(None, None, None)
    initialize.assert_not_called()
