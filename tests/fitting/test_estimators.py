import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import base, exceptions, metrics, model_selection, pipeline, preprocessing, utils
from sklearn.utils import estimator_checks

from tests import support
from tests.pretending import pretend
from tlm_jax import TextClassifier, TextRegressor, TlmError
from tlm_jax.fitting import samples

ROWS = support.examples(90, 0)
X = [row["text"] for row in ROWS]
Y = [row["label"] for row in ROWS]
LINEAR = 0.2  # minutes that are too few for a network


@pytest.fixture(autouse=True)
def no_clock():
    with pretend():
        yield


def test_it_is_cloned_piped_and_cross_validated():
    lower = preprocessing.FunctionTransformer(np.char.lower)
    model = pipeline.make_pipeline(lower, TextClassifier(minutes=LINEAR))
    assert base.is_classifier(model) and base.is_regressor(base.clone(TextRegressor(minutes=3)))
    for scoring, least in (("accuracy", 0.9), ("neg_log_loss", -0.4)):
        scores = model_selection.cross_val_score(model, np.array(X), Y, cv=3, scoring=scoring)
        assert scores.min() > least


def test_it_is_pickled_and_leaves_no_files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    model = TextClassifier(minutes=LINEAR).fit(X, Y)
    wanted = model.predict_proba(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), wanted)
    assert not list(tmp_path.iterdir())


def test_classes_keep_their_type_and_rows_with_nothing_are_left_out(caplog):
    y = [{"food": -1, "sea": 10, "sky": 2}[label] for label in Y]
    texts = np.array([*X, None, "soup"], object)[:, None]
    model = TextClassifier(minutes=LINEAR).fit(texts, [*y, 7, None])
    assert model.classes_.tolist() == [-1, 2, 7, 10] and "Left out 2 rows" in caplog.text
    assert model.predict(iter(X)).tolist() == y and model.predict([]).shape == (0,)
    for missing in (float("nan"), None, pd.NA):
        with pytest.raises(ValueError, match="NaN or None in its row 1"):
            model.predict([X[0], missing])


def test_a_column_of_codes_is_half_a_pair_only_on_request():
    rows = [(f"the text of row {i}", ("mail", "chat")[i % 2]) for i in range(12)]
    for table in (pd.DataFrame(rows, columns=["text", "channel"]), np.array(rows)):
        with pytest.raises(TlmError, match=r"column ('channel'|1) holds only.*text_pair"):
            TextClassifier(minutes=LINEAR).fit(table, [0, 1, 2] * 4)
    for pairs in (rows, pd.DataFrame(rows, columns=["text", "text_pair"])):
        assert samples.training_texts_of(pairs) == rows


def test_several_labels_numbers_and_pairs():
    matrix = np.array([[label != "food", label != "sky"] for label in Y], int)
    assert (TextClassifier(minutes=LINEAR).fit(X, matrix).predict(X) == matrix).mean() > 0.95
    values = 100.0 + 5 * matrix.sum(1) + matrix[:, 0]
    assert TextRegressor(minutes=LINEAR).fit(X, values).score(X, values) > 0.8
    pairs = [(text, X[row - row % 2]) for row, text in enumerate(X)]
    same = np.arange(90) % 2 == 0
    assert TextClassifier(minutes=LINEAR).fit(pairs, same).predict(pairs).tolist() == same.tolist()


@pytest.mark.parametrize(
    ("model", "texts", "y", "message"),
    [
        (TextClassifier(minutes="soon"), X, Y, "minutes must be a number"),
        (TextClassifier(minutes=-1), X, Y, "minutes must be at least"),
        (TextClassifier(corpus=3), X, Y, "corpus must be"),
        (TextClassifier(metric="f2"), X, Y, "metric must be one of"),
        (TextClassifier(metric="pearson"), X, Y, "metric=pearson does not apply"),
        (TextClassifier(random_state=0.5), X, Y, "random_state must be"),
        (TextClassifier(), "one text", Y, "X must be"),
        (TextClassifier(), np.zeros((90, 1)), Y, "X must hold texts"),
        (TextClassifier(), [["a", "b", "c"]] * 90, Y, "X must have one column"),
        (TextClassifier(), X, Y[1:], "X has 90 rows, but y has 89"),
        (TextClassifier(), X, None, "y must be"),
        (TextClassifier(), X, ["a"] * 90, "y must have at least two"),
        (TextClassifier(), X, np.linspace(0, 1, 90), "TextRegressor"),
        (TextClassifier(), X, [["a"], ["a", "b"]] * 45, "MultiLabelBinarizer"),
        (TextClassifier(), X[:2], Y[:2], "too few"),
        (TextRegressor(), X, Y, "y must hold one number"),
        (TextRegressor(), X, [np.inf, 1] * 45, "y holds a number that is infinite"),
    ],
)
def test_a_wrong_argument_is_named(model, texts, y, message):
    with pytest.raises(TlmError, match=message) as caught:
        model.fit(texts, y)
    assert isinstance(caught.value, ValueError)


def test_predicting_needs_a_fit():
    with pytest.raises(exceptions.NotFittedError, match="not fitted"):
        TextRegressor().predict(X)


@pytest.mark.parametrize("model", [TextClassifier(), TextRegressor()])
@pytest.mark.parametrize(
    "check",
    [
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_estimators_unfitted",
        "check_get_params_invariance",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_valid_tag_types",
    ],
)
def test_the_checks_of_scikit_learn_that_fit_no_numbers(model, check):
    getattr(estimator_checks, check)(type(model).__name__, model)


def test_it_knows_its_columns_and_takes_a_random_state():
    model = TextClassifier(minutes=LINEAR, random_state=np.random.RandomState(0))
    model.fit(pd.DataFrame({"body": X}), Y)
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (1, ["body"])
    assert utils.get_tags(model).classifier_tags.multi_label
    for wrong in (pd.DataFrame({"title": X}), [("a", "b")]):
        with pytest.raises(ValueError, match=r"fitted on|single texts"):
            model.predict(wrong)
    assert not hasattr(model.fit(X, Y), "feature_names_in_")
    with pytest.raises(ValueError, match="sample_weight must"):
        model.fit(X, Y, sample_weight=[1, 2])


@pytest.mark.parametrize("labels", [2, 3])
def test_scorers_take_a_matrix_of_labels(labels):
    matrix = np.array([[label != topic for topic in support.TOPICS] for label in Y], int)[
        :, :labels
    ]
    model = TextClassifier(minutes=LINEAR).fit(X, matrix)
    for scoring in ("roc_auc", "average_precision", "f1_macro", "accuracy"):
        assert metrics.get_scorer(scoring)(model, X, matrix) > 0.9
