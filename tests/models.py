"""Small random models and batches."""

import dataclasses

import jax
import numpy as np

from tlm_jax.kinds.classification import Classification
from tlm_jax.network.network import Network
from tlm_jax.network.spec import Execution, Spec
from tlm_jax.network.training.losses import TaskLoss
from tlm_jax.network.training.masking import Masking
from tlm_jax.network.training.objective import StepCount
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import InMemory, Record

VOCABULARY, CLS, SEP = 50, 2, 3
MASKING = Masking(0.25, VOCABULARY, 4, (0, CLS, SEP, 4))
SCHEME = Classification(("a", "b", "c"))
TASK = TaskLoss(0, SCHEME)
LAST_STEP = StepCount(9, 10)


def network(arch, execution=None, **changes):
    spec = Spec(arch, VOCABULARY, 2, 16, 2, 24, 128, 1e-12 if arch == "bert" else 1e-5)
    return Network(dataclasses.replace(spec, **changes), (3,), True, execution or Execution())


def random_weights(net, seed=0):
    """Far from the initial ones, so that every weight matters."""
    rng = np.random.default_rng(seed)

    def draw(path, leaf):
        return ((path[-1].key == "scale") + 0.25 * rng.standard_normal(leaf.shape)).astype(
            np.float32
        )

    return jax.tree.map_with_path(draw, net.shapes)


def random_examples(count, longest, seed=0):
    rng = np.random.default_rng(seed)
    texts = [
        [CLS, *rng.integers(5, VOCABULARY, rng.integers(1, longest - 1)).tolist(), SEP]
        for _ in range(count)
    ]
    return InMemory([Record(tokens, [i % 3]) for i, tokens in enumerate(texts)])


def batch_of(examples, length, packed, rows=None):
    layout = Layout(length, packed, 0, SEP, SCHEME)
    return layout.batch(examples, layout.arrange(examples)[:rows])


def assert_trees_close(actual, wanted, tolerance=2e-5):
    for (path, a), b in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(wanted), strict=True
    ):
        np.testing.assert_allclose(a, b, rtol=10 * tolerance, atol=tolerance, err_msg=str(path))
