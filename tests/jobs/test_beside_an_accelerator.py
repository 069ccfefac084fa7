"""A job with minutes on several devices, which it is told are accelerators."""

import json
import threading
from unittest import mock

import jax
import numpy as np

import tlm_jax
from tests.pretending import pretend
from tlm_jax.model.linear.member import Linear
from tlm_jax.model.timing import machine
from tlm_jax.network.runtime import hardware
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.training import loop


def as_accelerators():
    return mock.patch.object(meshes, "is_accelerator", lambda _: True)


def test_the_speed_is_that_which_is_measured_on_the_devices():
    mesh = meshes.data_parallel(jax.devices()[:4])
    with as_accelerators(), mock.patch.object(hardware, "measure_peak", side_effect=[1e14, 3e14]):
        slow, fast = (machine.measure(mesh, "bfloat16") for _ in range(2))
    assert np.isclose(fast.flops, 3 * slow.flops) and (fast.on_accelerator, fast.row_shards) == (
        1,
        4,
    )


def test_the_network_trains_while_the_linear_model_is_fitted(task, tmp_path):
    has_stepped = threading.Event()
    add, learn = loop.Monitor.add, Linear.learn

    def add_and_tell(*arguments):
        has_stepped.set()
        add(*arguments)

    def learn_later(inputs):
        assert has_stepped.wait(300), "the network waited for the linear model"
        return learn(inputs)

    with (
        pretend(devices=2),
        as_accelerators(),
        mock.patch.object(loop.Monitor, "add", add_and_tell),
        mock.patch.object(Linear, "learn", learn_later),
    ):
        results = tlm_jax.fit(task, minutes=5, workdir=tmp_path)
    assert results["test"] > 90 and results["stages"]["finetune"]["steps"] >= 20
    choices = json.loads((tmp_path / "fit.json").read_text())["choices"]
    assert {"linear", "baseline", "joint", "finetune"} <= choices.keys()
    assert json.loads((tmp_path / "config.json").read_text())["rows"]["task_length"] == 128
