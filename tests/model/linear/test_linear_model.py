import functools

import numpy as np
import pytest
from sklearn import linear_model, multiclass, pipeline, svm
from sklearn.feature_extraction.text import TfidfVectorizer

from tests import support
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.regression import Regression
from tlm_jax.model.linear.features import Features
from tlm_jax.model.linear.model import LinearModel

TEXTS = [row["text"] for row in support.examples(60, 0)]
NEW = [row["text"] for row in support.examples(20, 1)] + ["", "İstanbul 東京"]
CLASSES = np.arange(60) % 3


def fitted(scheme, texts, truth):
    """As it is after it has been stored."""
    fit_features = functools.partial(Features.fit, texts, scheme.paired, True)
    model = LinearModel.fit(scheme, fit_features, truth, texts, np.sum, costs=[1])
    assert not any(array.dtype.hasobject for array in model.to_arrays().values())
    return LinearModel.from_arrays(model.to_arrays(), scheme.paired)


@pytest.mark.parametrize(
    ("scheme", "truth", "theirs"),
    [
        (Classification(tuple("abc")), CLASSES, svm.LinearSVC(random_state=0)),
        (Classification(tuple("abc")), 2 * (CLASSES == 1), svm.LinearSVC(random_state=0)),
        (
            Multilabel(tuple("abc")),
            np.column_stack([CLASSES > 0, CLASSES < 2, CLASSES > 5]),
            multiclass.OneVsRestClassifier(svm.LinearSVC(random_state=0)),
        ),
        (Regression((), False, 40, 7), 10.0 * CLASSES + 30, linear_model.Ridge()),
    ],
)
@pytest.mark.filterwarnings("ignore:Label not")
def test_it_predicts_what_scikit_learn_does(scheme, truth, theirs):
    words = TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    theirs = pipeline.make_pipeline(pipeline.make_union(words, characters), theirs)
    guess = scheme.guess(scheme.readings(fitted(scheme, TEXTS, truth).outputs(NEW)))
    np.testing.assert_allclose(guess, theirs.fit(TEXTS, truth).predict(NEW), rtol=1e-3)


def test_it_sees_whether_two_texts_are_alike_in_words_that_it_has_hardly_met():
    def pairs(texts):
        same = np.arange(len(texts)) % 2
        return [(text, texts[row - 1 + same[row]]) for row, text in enumerate(texts)], same

    model = fitted(Classification(("no", "yes"), paired=True), *pairs(TEXTS))
    new, same = pairs(NEW[:20])
    assert model.outputs(new).argmax(1).tolist() == same.tolist()
