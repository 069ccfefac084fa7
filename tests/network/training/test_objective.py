import jax
import numpy as np
import pytest

from tests import models
from tlm_jax.config.schema import StageOptions
from tlm_jax.network.training import adversary, optimizer, step
from tlm_jax.network.training.losses import TaskLoss
from tlm_jax.network.training.objective import (
    ExternalObjective,
    JointObjective,
    TaskObjective,
    Turns,
)


def test_rho1_batches_of_s_come_before_each_of_t():
    assert [Turns(2, 1).at(i) for i in range(7)] == [
        (None, 0),
        (None, 1),
        (0, 0),
        (None, 2),
        (None, 3),
        (0, 1),
        (None, 4),
    ]
    assert [Turns(0, 2).at(i) for i in range(3)] == [
        (0, 0),
        (1, 0),
        (0, 1),
    ]  # task only, taking turns
    assert [Turns(2, 0).at(i) for i in range(4)] == [(None, i) for i in range(4)]  # external only
    assert [Turns(2, 2).count(source, 10) for source in (None, 0, 1)] == [7, 2, 1]


def test_masking_follows_berts_shares_and_spares_special_tokens():
    rows = models.batch_of(models.random_examples(6000, 30), 32, True).rows
    tokens, masked = jax.tree.map(
        np.asarray, jax.jit(models.MASKING)(jax.random.key(0), rows.tokens, rows.segments)
    )
    chosen = np.zeros(tokens.shape, bool)
    np.put_along_axis(chosen, masked.places, masked.weights > 0, 1)
    ordinary = rows.tokens > 4
    assert not chosen[~ordinary].any() and (tokens == rows.tokens)[~chosen].all()
    assert (np.take_along_axis(rows.tokens, masked.places, 1) == masked.originals)[
        masked.weights > 0
    ].all()
    assert chosen[ordinary].mean() == pytest.approx(0.25, abs=0.002)
    assert chosen[:, 16:][ordinary[:, 16:]].mean() == pytest.approx(0.25, abs=0.01)
    assert (tokens[chosen] == 4).mean() == pytest.approx(0.8, abs=0.012)
    assert (tokens == rows.tokens)[chosen].mean() == pytest.approx(0.1, abs=0.01)


def evaluate(objective, batch, passes=1):
    net = models.network("modern")
    run = jax.jit(
        lambda weights, batch: step.gradients(
            net, objective, weights, batch, jax.random.key(0), models.LAST_STEP, passes
        )
    )
    return run(models.random_weights(net), batch)


def test_rho2_weighs_mlm_against_the_task_and_no_masked_token_is_no_fault():
    batch = models.batch_of(models.random_examples(4, 14), 16, False)
    _, terms = evaluate(JointObjective(models.TASK, models.MASKING, 20.0), batch)
    assert terms["loss"] == pytest.approx((20 * terms["task_mlm_loss"] + terms["task_loss"]) / 21)
    batch.rows.tokens[:] = models.SEP
    grads, terms = evaluate(ExternalObjective(models.MASKING), batch)
    assert terms["external_mlm_loss"] == 0 and not any(
        leaf.any() for leaf in jax.tree.leaves(grads)
    )


def test_class_weights_make_the_loss_a_mean_over_classes():
    batch = models.batch_of(models.random_examples(4, 14), 16, False)  # the classes have 2, 1 and 1
    weighted = TaskObjective(TaskLoss(0, models.SCHEME, models.SCHEME.class_weights([2, 1, 1], 4)))
    alone = [TaskObjective(TaskLoss(0, models.SCHEME, tuple(row))) for row in np.eye(3)]
    wanted = np.mean([evaluate(objective, batch)[1]["loss"] for objective in alone])
    assert evaluate(weighted, batch)[1]["loss"] == pytest.approx(wanted)


def test_the_adversary_moves_each_text_equally_far_up_its_slope():
    segments = np.array([[1, 1, 2, 0]])
    slope = np.array([[[3.0, 0, 0, 0], [0, 4, 0, 0], [0, 0, -1e-3, 0], [0, 0, 0, 0]]])
    moved = adversary.nudge(lambda x: (slope * x).sum(), segments, 4, 0.5)  # an embedding is 2 long
    assert moved[0] == pytest.approx(np.diag([0.6, 0.8, -1, 0]))


def test_the_adversary_raises_the_loss_alike_however_texts_are_packed_or_split():
    examples, objective = models.random_examples(4, 8), TaskObjective(models.TASK, adversarial=0.1)
    apart, packed = models.batch_of(examples, 16, False), models.batch_of(examples, 32, True)
    attacked = evaluate(objective, packed)
    assert attacked[1]["loss"] > evaluate(TaskObjective(models.TASK), packed)[1]["loss"] + 0.01
    models.assert_trees_close(evaluate(objective, apart, passes=2), attacked)


def test_the_adversary_reaches_its_distance_two_fifths_into_the_stage():
    shares = adversary.ramp(np.arange(10), 10)
    assert list(shares) == pytest.approx([0.2, 0.4, 0.6, 0.8, 1, 1, 1, 1, 1, 1])


def test_the_rate_rises_and_falls_and_never_wastes_a_step():
    rates = optimizer.learning_rate(
        StageOptions(steps=6, warmup=1 / 3, learning_rate=4.0), np.arange(6)
    )
    assert list(rates) == [2, 4, 4, 3, 2, 1]
    assert optimizer.learning_rate(StageOptions(steps=1, learning_rate=4.0), 0) == 4
