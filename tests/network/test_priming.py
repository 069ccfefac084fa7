import dataclasses

import jax
import numpy as np
import pytest

from tests import models
from tlm_jax.network.embedding import first_weights
from tlm_jax.network.network import Network, merged
from tlm_jax.network.spec import Spec
from tlm_jax.records.word_vectors import WordVectors


def first_maps(width, heads, primed):
    """[layers, heads, L, L], of a model that is yet to be trained."""
    spec = Spec("modern", models.VOCABULARY, 2, width, heads, 64, 128, 1e-5, primed=primed)
    net = Network(spec, ())
    rows = models.batch_of(models.random_examples(16, 60), 64, False).rows
    maps = jax.jit(lambda key: net.bind(net.initialise(key)).encoder.attention_maps(rows))
    return np.asarray(maps(jax.random.key(0)))[:, (rows.segments > 0).sum(1).argmax(), :, :40, :40]


def peak_offsets(maps):
    by_offset = [np.diagonal(maps, n, -2, -1).mean(-1) for n in range(-5, 6)]
    return np.argmax(by_offset, 0) - 5, np.max(by_offset, 0)


@pytest.mark.parametrize(("width", "heads"), [(128, 2), (256, 4), (64, 1)])
def test_two_heads_start_on_the_neighbours_and_the_rest_look_everywhere(width, heads):
    offsets, shares = peak_offsets(first_maps(width, heads, True))
    assert (offsets[:, :2] == [1, -1][:heads]).all()
    assert (shares[:, :2] > 0.3).all() and (shares[:, 2:] < 0.05).all()


def test_no_head_does_without_priming():
    assert (peak_offsets(first_maps(128, 2, False))[1] < 0.05).all()


def test_bert_starts_as_published():
    net = models.network("bert")
    primed = dataclasses.replace(net, spec=dataclasses.replace(net.spec, primed=True))
    first = [jax.jit(n.initialise)(jax.random.key(0)) for n in (net, primed)]
    models.assert_trees_close(*first, tolerance=0)


def test_with_vectors_four_heads_of_the_local_layer_start_on_the_nearest_places():
    sizes = {"vector_size": 32, "free_pieces": 8, "sliding": (True, False), "window": 2}
    net = Network(
        Spec("modern", models.VOCABULARY, 2, 128, 4, 64, 128, 1e-5, primed=True, **sizes), ()
    )
    vectors = WordVectors.of(np.zeros((models.VOCABULARY, 32)), np.ones(models.VOCABULARY))
    rows = models.batch_of(models.random_examples(16, 60), 64, False).rows

    def maps(key):
        weights = merged(net.initialise(key), first_weights(vectors, 8, (0,)))
        return net.bind(jax.tree.map(jax.numpy.asarray, weights)).encoder.attention_maps(rows)

    longest = (rows.segments > 0).sum(1).argmax()
    offsets, shares = peak_offsets(
        np.asarray(jax.jit(maps)(jax.random.key(0)))[:, longest, :, :40, :40]
    )
    assert list(offsets[0]) == [1, -1, 2, -2]
    assert (shares[0] > 0.3).all() and (shares[1] < 0.05).all()
