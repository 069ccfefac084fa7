import string

import jax.numpy as jnp
import numpy as np

from tlm_jax.kinds.classification import Classification
from tlm_jax.model import aligner, array_member
from tlm_jax.model.member import Chunk
from tlm_jax.model.scoring.split import Split
from tlm_jax.records import vocabulary
from tlm_jax.records.word_vectors import WordVectors


def test_words_that_it_never_met_are_matched_by_their_spelling_alone():
    random = np.random.default_rng(0)
    stems = ["".join(random.choice(list(string.ascii_lowercase), 7)) for _ in range(300)]
    words = [stem + ending for stem in stems for ending in "ao"]
    tokens = vocabulary.Vocabulary(vocabulary.own_tokenizer([*vocabulary.SPECIAL_TOKENS, *words]))
    meaningless = WordVectors.of(np.zeros((tokens.size, 16)), np.ones(tokens.size))

    def pairs(stems):
        others = [stems[n if n % 2 else n - 2] for n in range(len(stems))]
        texts = [(a + "a", b + "o") for a, b in zip(stems, others, strict=True)]
        labels = [[n % 2] for n in range(len(stems))]
        return Split(Classification(("other", "same"), paired=True), texts, labels)

    arrays = aligner.train(pairs(stems[:200]), tokens, meaningless, length=2, steps=120)
    model = aligner.Aligner(arrays, tokens, jnp.asarray(meaningless.vectors))
    new = pairs(stems[200:])
    outputs = model.outputs(Chunk(new.texts, tokens, None))
    assert np.mean(outputs.argmax(1) == np.ravel(new.labels)) > 0.9
    stored = array_member._as_arrays(array_member._as_bytes(model.arrays))
    opened = aligner.Aligner(stored, tokens, jnp.asarray(meaningless.vectors))
    np.testing.assert_array_equal(opened.outputs(Chunk(new.texts, tokens, None)), outputs)
