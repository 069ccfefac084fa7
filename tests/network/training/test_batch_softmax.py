import dataclasses

import jax
import numpy as np
from scipy import special

from tests import models
from tlm_jax.network.runtime import mesh
from tlm_jax.network.spec import Execution
from tlm_jax.network.training import step
from tlm_jax.network.training.objective import ExternalObjective

OBJECTIVE = ExternalObjective(dataclasses.replace(models.MASKING, rows_of_candidates=8))
BATCH = models.batch_of(models.random_examples(8, 30), 32, False)
KEY = jax.random.key(0)


def test_it_is_the_full_softmax_with_the_batchs_counts_for_a_bias():
    net = models.network("modern", layers=1)
    weights = models.random_weights(net)
    weights["mlm"]["bias"][:] = 0
    inputs = OBJECTIVE.prepare(KEY, BATCH)

    @jax.jit
    def compute(weights):
        model = net.bind(weights)
        logits = model.mlm_logits(model.encoder(inputs.batch.rows, None, inputs.masked.places))
        return logits, OBJECTIVE.terms(model, inputs, None, models.LAST_STEP)["loss"]

    logits, loss = compute(weights)
    used = np.ravel(inputs.masked.weights) > 0
    targets = np.ravel(inputs.masked.originals)[used]
    counts = np.bincount(targets, minlength=models.VOCABULARY)
    assert counts.max() > 1 and not used.all()
    with np.errstate(divide="ignore"):
        logs = special.log_softmax(np.asarray(logits)[used] + np.log(counts), axis=1)
    np.testing.assert_allclose(loss, -logs[np.arange(len(targets)), targets].mean(), rtol=1e-5)


def test_it_is_the_same_on_any_mesh_and_in_any_number_of_passes():
    def gradients(devices, passes):
        grid = mesh.data_parallel(jax.devices()[:devices])
        net = models.network("modern", Execution(mesh=grid), layers=1)
        compute = jax.jit(
            lambda w, b: step.gradients(net, OBJECTIVE, w, b, KEY, models.LAST_STEP, passes)
        )
        return compute(models.random_weights(net), mesh.put_rows(BATCH, grid, 8))

    models.assert_trees_close(gradients(4, 2), gradients(1, 1))
