"""`fit` with time for a network."""

import json
import pickle
from unittest import mock

import numpy as np
import pandas
import pytest
from sklearn import metrics

import tlm_jax
from tests import support
from tests.fitting.test_fit import assert_predicts_as_stored, column, probabilities
from tests.pretending import pretend
from tlm_jax.training import loop, stages


def no_joint_stage():
    return mock.patch("tlm_jax.fitting.sizes._has_joint_stage", lambda *_: False)


@pytest.fixture(scope="module")
def long_task(tmp_path_factory):
    """Some texts have their topic only after more than a row of filler."""
    filler = " ".join(support.FILLER * 25)

    def lengthened(row):
        return row | {"text": f"{filler} {row['text']}"} if len(row["text"]) % 7 == 0 else row

    return support.write_task(tmp_path_factory.mktemp("long") / "topics", lengthened)


@pytest.fixture(scope="module")
def fitted(long_task, corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("fitted")
    with pretend(report=True):
        return run, tlm_jax.fit(long_task, corpus=corpus, workdir=run, metric="accuracy")


def test_a_blend_is_stored_scored_and_predicted_with(fitted, long_task):
    run, results = fitted
    assert results["choice"] == "blend" and list(results["stages"]) == ["joint", "finetune"]
    assert json.loads((run / "config.json").read_text())["rows"]["windows"]
    texts, truth = (column(long_task / "test.jsonl", key) for key in ("text", "label"))
    labels = assert_predicts_as_stored(run, texts)
    assert results["test"] == pytest.approx(100 * metrics.accuracy_score(truth, labels))
    assert results["test"] > 85 and "blend" in (run / "report.html").read_text()

    network = tlm_jax.load(run / "checkpoints/finetune" / str(results["best_step"]))
    alone = network.predict(texts)
    accuracy = metrics.accuracy_score(truth, [row["label"] for row in alone])
    assert results["network"]["test"] == pytest.approx(100 * accuracy)
    start = " ".join(support.FILLER * 25)
    endings = probabilities(network.predict([f"{start} bread soup", f"{start} ship tide"]))
    assert abs(endings[0] - endings[1]).max() > 1e-3


def test_an_export_has_the_network_alone_and_gives_its_score(fitted, tmp_path, caplog):
    run, results = fitted
    tlm_jax.export_hf(run, tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert f"| test | 30 | {results['network']['test']:.2f} |" in card and "network alone" in card
    assert "network alone" in caplog.text


def test_the_steps_fill_the_minutes_and_the_run_remembers_them(fitted):
    run, results = fitted
    assert 0.5 * 600 < 5 * results["stages"]["joint"]["steps"] < 0.9 * 600
    config = json.loads((run / "config.json").read_text())
    assert all(config[name]["steps"] == its["steps"] for name, its in results["stages"].items())


def test_a_repeat_that_is_stopped_and_continued_gives_the_same_model(
    fitted, long_task, corpus, tmp_path
):
    run, results = fitted
    arguments = {"corpus": corpus, "workdir": tmp_path}
    train = loop.StageLoop.train

    def stop_at_finetuning(self, *rest):
        if self._stage.name == "finetune":
            raise KeyboardInterrupt
        return train(self, *rest)

    with pretend(step_seconds=1e9):  # a machine that is far slower
        stopping = mock.patch.object(loop.StageLoop, "train", stop_at_finetuning)
        with stopping, pytest.raises(KeyboardInterrupt):
            tlm_jax.fit(long_task, repeat=run, **arguments)
        again = tlm_jax.fit(long_task, **arguments)
    assert again["metric"] == "accuracy" and again["best_step"] == results["best_step"]
    for name in ("dev_predictions.jsonl", "test_predictions.jsonl"):
        assert (tmp_path / name).read_bytes() == (run / name).read_bytes()


def test_pairs_get_an_aligner(tmp_path):
    def pairs(count, seed):
        first = support.examples(count, seed)
        second = support.examples(count + 1, seed + 50)
        return [
            {
                "text": a["text"],
                "text_pair": second[n + n % 2]["text"],
                "label": 4.5 - 3 * (n % 2) + n / 999,
            }
            for n, a in enumerate(first)
        ]

    for seed, (split, count) in enumerate({"train": 200, "dev": 40, "test": 40}.items()):
        support.write_jsonl(tmp_path / f"task/{split}.jsonl", pairs(count, seed))
    with pretend(step_seconds=30), no_joint_stage():
        results = tlm_jax.fit(tmp_path / "task", workdir=tmp_path / "run")
    assert results["candidates"]["aligner"] > 70 and results["test"] > 70
    texts = [(row["text"], row["text_pair"]) for row in pairs(40, 2)]
    values = [row["label"] for row in tlm_jax.load(tmp_path / "run").predict(texts)]
    assert values == pytest.approx(
        column(tmp_path / "run/test_predictions.jsonl", "label"), abs=1e-3
    )


def test_several_labels_are_weighed_by_the_root_of_their_rarity(tmp_path):
    sets = {"food": ["x"], "sea": ["x", "y"], "sky": ["z"]}
    task = support.write_task(tmp_path / "task", lambda row: row | {"label": sets[row["label"]]})
    losses = mock.patch.object(stages, "TaskLoss", wraps=stages.TaskLoss)
    with pretend(step_seconds=10), no_joint_stage(), losses as loss:
        results = tlm_jax.fit(task, workdir=tmp_path / "run")
    rows = column(task / "train.jsonl", "label")
    shares = np.array([np.mean([name in row for row in rows]) for name in "xyz"])
    assert loss.call_args.args[2] == pytest.approx(np.sqrt((1 - shares) / shares))
    assert results["test"] > 90


def test_an_estimators_pickle_holds_the_network_too():
    table = pandas.DataFrame(support.examples(90, 0), index=range(500, 410, -1))
    with pretend(step_seconds=30), no_joint_stage():
        model = tlm_jax.TextClassifier().fit(
            table["text"].astype("string"), table["label"].astype("category")
        )
    wanted = model.predict_proba(table[["text"]])
    assert model.results_["choice"] == "blend" and model.score(table["text"], table["label"]) > 0.95
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict_proba(list(table["text"])), wanted)
