"""A real GPU against the CPU beside it. `make test-gpu` runs these."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

from tests import models, support
from tlm_jax.network.runtime import mesh
from tlm_jax.network.spec import Execution
from tlm_jax.network.training import step
from tlm_jax.network.training.objective import JointObjective, TaskObjective

OBJECTIVES = {
    "joint": JointObjective(models.TASK, models.MASKING, 2.0),
    "adversarial": TaskObjective(models.TASK, adversarial=0.05),
}


def gradients(platform, arch, objective, **execution):
    device = jax.devices(platform)[0]
    grid = mesh.data_parallel([device])
    net = models.network(arch, width=64, mlp_width=96, dropout=0.1)
    net = dataclasses.replace(net, execution=Execution(mesh=grid, **execution))
    weights = jax.tree.map_with_path(
        lambda path, x: x if path[-1].key == "scale" else x / 3, models.random_weights(net)
    )
    batch = models.batch_of(models.random_examples(24, 30), 64, True)
    assert (batch.rows.segments.max(1) > 1).any() and (batch.rows.segments == 0).any()
    compute = jax.jit(
        lambda w, b: step.gradients(net, objective, w, b, jax.random.key(0), models.LAST_STEP)[0]
    )
    with jax.default_matmul_precision("highest" if net.execution.dtype == "float32" else "default"):
        return jax.device_get(compute(*jax.device_put((weights, batch), device)))


@pytest.mark.parametrize(
    ("arch", "objective", "dtype", "kernel", "tolerance"),
    [
        ("modern", "joint", "float32", "plain", 1e-4),
        ("modern", "joint", "bfloat16", "cudnn", 0.05),
        ("modern", "adversarial", "bfloat16", "cudnn", 0.05),
        ("bert", "joint", "bfloat16", "plain", 0.05),
    ],
)
def test_gradients_are_those_of_the_cpu(arch, objective, dtype, kernel, tolerance):
    wanted = gradients("cpu", arch, OBJECTIVES[objective])
    found = gradients("gpu", arch, OBJECTIVES[objective], dtype=dtype, kernel=kernel, scan=True)
    error = optax.tree.norm(jax.tree.map(np.subtract, found, wanted)) / optax.tree.norm(wanted)
    assert error < tolerance


def labels(path):
    return np.array([row["label"] for row in support.read_jsonl(path)])


def test_a_run_learns_with_cudnn_and_a_cpu_gives_its_answers(records, task, tmp_path):
    run, flags = tmp_path / "run", support.flags({"records": records, "device.platform": "gpu"})
    _, log = support.command("main", "--config", "base", "--workdir", run, *flags)
    assert "in bfloat16. Attention: cudnn" in log
    found = labels(run / "test_predictions.jsonl")
    assert np.mean(found == labels(task / "test.jsonl")) > 0.9
    out, on_cpu = tmp_path / "out.jsonl", {"JAX_PLATFORMS": "cpu"}
    support.command(
        "predict", "--run", run, "--input", task / "test.jsonl", "--out", out, env=on_cpu
    )
    np.testing.assert_array_equal(labels(out), found)
