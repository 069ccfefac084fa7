import string

import jax.numpy as jnp
import numpy as np

from tlm_jax.blending.aligner import Aligner
from tlm_jax.kinds.classification import Classification
from tlm_jax.records import vocabulary
from tlm_jax.records.word_vectors import WordVectors
from tlm_jax.scoring.split import Split


def test_words_that_it_never_met_are_matched_by_their_spelling_alone():
    random = np.random.default_rng(0)
    stems = ["".join(random.choice(list(string.ascii_lowercase), 7)) for _ in range(300)]
    words = [stem + ending for stem in stems for ending in "ao"]
    tokens = vocabulary.Vocabulary(vocabulary._own_tokenizer([*vocabulary.SPECIAL_TOKENS, *words]))
    meaningless = WordVectors.of(np.zeros((tokens.size, 16)), np.ones(tokens.size))

    def pairs(stems):
        others = [stems[n if n % 2 else n - 2] for n in range(len(stems))]
        texts = [(a + "a", b + "o") for a, b in zip(stems, others, strict=True)]
        labels = [[n % 2] for n in range(len(stems))]
        return Split(Classification(("other", "same"), paired=True), texts, labels)

    model = Aligner.fit(pairs(stems[:200]), tokens, meaningless, length=2, steps=120)
    new = pairs(stems[200:])
    outputs = model.outputs(new.texts)
    assert np.mean(outputs.argmax(1) == np.ravel(new.labels)) > 0.9
    opened = Aligner.from_arrays(model.to_arrays(), tokens, jnp.asarray(meaningless.vectors))
    np.testing.assert_array_equal(opened.outputs(new.texts), outputs)
