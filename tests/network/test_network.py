import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import models, support
from tests.support import mesh_for
from tlm_jax.network import dropout
from tlm_jax.network.spec import Execution
from tlm_jax.network.training import step
from tlm_jax.network.training.objective import ExternalObjective, JointObjective, TaskObjective

SLIDING = {"sliding": (False, True), "window": 3, "sliding_rope_base": 50.0}


def outputs(net, weights, batch, seed=None):
    @jax.jit
    def forward(weights, rows):
        model = net.bind(weights)
        hidden = model.encoder(rows, seed)
        return hidden, model.heads["task_0"](hidden, rows, batch.examples.shape[1])

    hidden, logits = map(np.asarray, forward(weights, batch.rows))
    places = sorted((n, row, slot) for (row, slot), n in np.ndenumerate(batch.examples) if n >= 0)
    return [
        (hidden[row][batch.rows.segments[row] == slot + 1], logits[row, slot])
        for _, row, slot in places
    ]


def gradients(net, weights, batch):
    objective = JointObjective(models.TASK, models.MASKING, 2.0)
    return jax.jit(
        lambda w, b: step.gradients(net, objective, w, b, jax.random.key(0), models.LAST_STEP)
    )(weights, batch)


@pytest.mark.parametrize(("arch", "changes"), [("bert", {}), ("modern", {}), ("modern", SLIDING)])
def test_packed_rows_equal_unpacked_ones(arch, changes):
    net, examples = models.network(arch, **changes), models.random_examples(12, 14)
    weights, packed = models.random_weights(net), models.batch_of(examples, 32, True)
    assert len(packed.examples) <= 5
    models.assert_trees_close(
        outputs(net, weights, packed), outputs(net, weights, models.batch_of(examples, 16, False))
    )


@pytest.mark.parametrize("arch", ["bert", "modern"])
def test_scanning_and_rematerialising_change_nothing_even_with_dropout(arch):
    net = models.network(arch, dropout=0.1, attention_dropout=0.1)
    other = dataclasses.replace(net, execution=Execution(scan=True, remat=True))
    weights, batch = (
        models.random_weights(net),
        models.batch_of(models.random_examples(8, 14), 32, True),
    )
    models.assert_trees_close(gradients(other, weights, batch), gradients(net, weights, batch))


@pytest.mark.parametrize(("arch", "scan"), [("bert", False), ("modern", False), ("modern", True)])
def test_the_states_of_some_places_are_those_of_the_whole_rows(arch, scan):
    net = models.network(arch, Execution(scan=scan))
    model = net.bind(models.random_weights(net))
    rows = models.batch_of(models.random_examples(2, 14), 16, False).rows
    places = np.array([[3, 0, 15], [1, 2, 7]])
    whole, some = jax.jit(lambda: (model.encoder(rows), model.encoder(rows, None, places)))()
    models.assert_trees_close(some, np.take_along_axis(np.asarray(whole), places[..., None], 1))


@pytest.mark.parametrize(("changes", "devices"), [({}, 4), (SLIDING, 1)])
def test_the_splash_kernel_equals_plain_attention(changes, devices):
    net = models.network("modern", **changes)
    grid = mesh_for(
        support.settings("base", support.TINY | {"mesh.tensor": min(2, devices)}),
        jax.devices()[:devices],
    )
    splash = dataclasses.replace(
        net, execution=Execution(kernel="splash", interpret=True, mesh=grid)
    )
    weights, batch = (
        models.random_weights(net),
        models.batch_of(models.random_examples(9, 50), 128, True, 2),
    )
    assert (batch.rows.segments.max(1) > 1).all()
    models.assert_trees_close(outputs(splash, weights, batch), outputs(net, weights, batch))
    models.assert_trees_close(gradients(splash, weights, batch), gradients(net, weights, batch))


def test_bfloat16_keeps_the_loss_and_the_gradients_in_float32():
    net = models.network("modern")
    weights, batch = (
        models.random_weights(net),
        models.batch_of(models.random_examples(8, 14), 32, True),
    )
    grads, metrics = gradients(
        dataclasses.replace(net, execution=Execution("bfloat16", scan=True)), weights, batch
    )
    assert {leaf.dtype for leaf in jax.tree.leaves((grads, metrics))} == {jnp.dtype("float32")}
    np.testing.assert_allclose(
        metrics["loss"], gradients(net, weights, batch)[1]["loss"], rtol=0.02
    )


def test_dropout_is_unbiased_and_its_masks_are_independent():
    ones = jnp.ones((64, 64, 128))
    first, second = (
        np.asarray(dropout.dropout(ones, 0.1, dropout.branch(jnp.uint32(7), n))) for n in (0, 1)
    )
    assert first.mean() == pytest.approx(1, abs=2e-3) and (first == 0).mean() == pytest.approx(
        0.1, abs=2e-3
    )
    for other in (second, *(np.roll(first, 1, axis) for axis in range(3))):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 6e-3


@pytest.mark.parametrize(
    "objective",
    [
        ExternalObjective(models.MASKING),
        ExternalObjective(dataclasses.replace(models.MASKING, rows_of_candidates=4)),
        JointObjective(models.TASK, models.MASKING, 1.0),
        TaskObjective(models.TASK, adversarial=0.1),
    ],
)
def test_model_flops_are_close_to_xlas_own_count(objective):
    net = models.network("modern", width=256, mlp_width=512, vocabulary_size=2000)
    batch = models.batch_of(models.random_examples(4, 60), 64, False)
    lowered = jax.jit(
        lambda w: step.gradients(net, objective, w, batch, jax.random.key(0), models.LAST_STEP)
    ).lower(net.shapes)
    a_row = objective.flops_a_row(net, 64)
    assert 4 * a_row == pytest.approx(lowered.cost_analysis()["flops"], rel=0.04)
