"""Minutes in real processes: the order in which JAX is started, two hosts, and Cloud Storage."""

import json
import os
import subprocess
import sys

from tests import support
from tests.system.servers import free_port

# Runs `tlm fit` as if on a box of four cores with an NVIDIA card, and perhaps under Slurm.
ORDER = """
import sys
import jax
from jax._src import xla_bridge
from tlm_jax.cli import launcher
from tlm_jax.network.runtime import allocator, devices
from tlm_jax.store.runners import Resources

def traced(name, function):
    def call(*arguments, **named):
        print(name, xla_bridge.backends_are_initialized())
        return function(*arguments, **named)
    return call

allocator.gpu_count = lambda: 1
Resources.cores = 4
jax.distributed.initialize = traced("join", lambda *_, **__: None)
devices.start = traced("start", devices.start)
launcher.main("fit")
print("devices", jax.device_count())
"""

# One host of two. The second has a clock that runs 50 times as fast, and must still follow.
HOST = """
import sys, time
import jax
from tests import pretending
from tlm_jax.cli import launcher
from tlm_jax.network.training import loop, saving

seconds = [0.0]
add = loop.Monitor.add

def add_and_tick(*arguments):
    seconds[0] += 100 if jax.process_index() else 2
    add(*arguments)

loop.Monitor.add = add_and_tick
saving._FEWEST_SECONDS = 150
with pretending.pretend(1.0, now=lambda: seconds[0], devices=2):
    launcher.main("fit")
print("seconds", seconds[0])
"""


def start(program, *arguments, env):
    environment = os.environ | {"PYTHONPATH": str(support.ROOT)} | env
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def test_hosts_are_joined_and_devices_set_before_any_backend_starts(task, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES")
    flags = task, "--minutes=0.2", "--workdir", tmp_path
    lines = support.finish(start(ORDER, *flags, env={"SLURM_STEP_NUM_TASKS": "2"}))[0].splitlines()
    assert [line for line in lines if line.startswith(("join", "start", "devices"))][-3:] == [
        "join False",
        "start False",
        "devices 4",
    ]


def test_two_hosts_on_cloud_storage_keep_to_the_first_ones_clock(bucket, task, corpus, tmp_path):
    workdir = f"{bucket}/run"
    flags = task, "--corpus", corpus, "--minutes=6", "--workdir", workdir, "--num_processes=2"
    flags += (f"--coordinator=127.0.0.1:{free_port()}",)
    environments = [
        {"JAX_NUM_CPU_DEVICES": "1", "TLM_CACHE": str(tmp_path / f"cache{n}")} for n in range(2)
    ]
    hosts = [start(HOST, *flags, f"--process_id={n}", env=e) for n, e in enumerate(environments)]
    try:
        first, second = (support.finish(host)[0] for host in hosts)
    finally:
        for host in hosts:
            host.kill()
    assert "macro_f1" in first and "macro_f1" not in second
    assert 0.8 * 360 < float(first.split()[-1]) <= 360
    answer = support.command("predict", "--run", workdir, stdin="ship wave tide")[0]
    assert json.loads(answer)["label"] == "sea"
