import time

import pytest

from tlm_jax import TlmError
from tlm_jax.network.runtime import hosts
from tlm_jax.store import locking


@pytest.mark.parametrize(
    "hold", [locking.exclusive, lambda path: locking._Lease(path).held()], ids=["lock", "lease"]
)
def test_a_second_run_is_refused_until_the_first_ends(tmp_path, monkeypatch, hold):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 2.0)
    with (
        hold(str(tmp_path)),
        pytest.raises(TlmError, match="in use by another run"),
        hold(str(tmp_path)),
    ):
        pass
    with hold(str(tmp_path)) as check:
        check()


def test_a_dead_lease_is_taken_over_and_a_lost_one_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0.4)
    (tmp_path / ".lease").write_text("a killed run")
    with locking._Lease(str(tmp_path)).held() as check, pytest.raises(TlmError, match="in use"):
        for _ in range(500):
            check()
            (tmp_path / ".lease").write_text("a newer run")
            time.sleep(0.02)
    assert (tmp_path / ".lease").read_text() == "a newer run"


@pytest.mark.parametrize(
    ("variables", "tpu", "cluster"),
    [
        ({}, False, None),
        ({"SLURM_NTASKS": "4"}, False, None),  # a batch script, outside srun
        ({"SLURM_STEP_NUM_TASKS": "4"}, False, "slurm"),
        ({}, True, "tpu"),
        ({"TPU_WORKER_HOSTNAMES": "a,b", "TPU_SKIP_MDS_QUERY": "1"}, True, "tpu"),
        ({"TPU_WORKER_HOSTNAMES": "localhost"}, True, None),
        ({"TPU_WORKER_HOSTNAMES": "a", "MEGASCALE_NUM_SLICES": "2"}, True, "tpu"),
        ({"TPU_PROCESS_ADDRESSES": "a:1,b:1", "TPU_SKIP_MDS_QUERY": "1"}, True, "tpu"),
        ({"JAX_PLATFORMS": "cpu"}, True, None),
    ],
)
def test_clusters_are_known_by_their_environment(monkeypatch, variables, tpu, cluster):
    monkeypatch.setattr(hosts.os, "environ", variables)
    monkeypatch.setattr(hosts.allocator, "has_tpu", lambda: tpu)
    monkeypatch.setattr(hosts.importlib.util, "find_spec", lambda name: True)
    assert hosts.detected_cluster() == cluster
