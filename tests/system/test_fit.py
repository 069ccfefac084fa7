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
from tests.pretending import no_joint_stage, pretend
from tlm_jax.jobs import scratch
from tlm_jax.model import mean_vector
from tlm_jax.network.training import loop, stages


def scratch_of(run):
    return scratch._folder_of(str(run))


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
    # On seven dev rows, the filler would make the mean of the vectors cost the blend its place.
    with pretend(report=True), mock.patch.object(mean_vector, "_MOST_ROWS", 0):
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


def test_transformers_gets_a_blends_network_only_if_that_is_asked_for(fitted, long_task, tmp_path):
    run, results = fitted
    with pytest.raises(tlm_jax.TlmError, match=r"kept its blend.*--member network"):
        tlm_jax.export_hf(run, tmp_path)
    out, _ = support.command("export_hf", "--run", run, "--out", tmp_path, "--member", "network")
    texts, truth = (column(long_task / "dev.jsonl", key) for key in ("text", "label"))
    labels = [row["label"] for row in tlm_jax.load(tmp_path).predict(texts)]  # of one row each
    assert out.endswith(f" {100 * metrics.accuracy_score(truth, labels):.2f} on dev.\n")
    card = (tmp_path / "README.md").read_text()
    assert f"| test | 30 | {results['network']['test']:.2f} |" in card and "network alone" in card


def test_a_finished_run_needs_no_data_steps(fitted, long_task, corpus, records, monkeypatch):
    run, results = fitted
    names = {path.name for path in run.rglob("*")}
    assert not names & {"index", "selection", "records", "corpus_sample.jsonl", "optimizer"}
    assert not scratch_of(run).exists()
    keys = {"task.path": long_task, "corpus.path": corpus, "vocabulary.name": records}
    with pytest.raises(tlm_jax.TlmError, match="other inputs"), pretend():
        tlm_jax.train(tlm_jax.load_config("fit", keys), run)
    monkeypatch.delattr("tlm_jax.jobs.preparation.records_for")
    assert tlm_jax.fit(long_task, corpus=corpus, workdir=run) == results
    assert not scratch_of(run).exists()
    out, _ = support.command("evaluate", "--run", run, "--task", long_task, "--json")
    assert json.loads(out)["scores"] == pytest.approx(results["test_scores"])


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

    # This machine is far slower.
    with pretend(step_seconds=1e9), mock.patch.object(mean_vector, "_MOST_ROWS", 0):
        stopping = mock.patch.object(loop.StageLoop, "train", stop_at_finetuning)
        with stopping, pytest.raises(KeyboardInterrupt):
            tlm_jax.fit(long_task, repeat=run, **arguments)
        assert list(scratch_of(tmp_path).glob("*/records/manifest.json"))
        assert scratch_of(tmp_path).parent.stat().st_mode & 0o77 == 0
        again = tlm_jax.fit(long_task, **arguments)
    assert not scratch_of(tmp_path).exists()
    assert again["metric"] == "accuracy" and again["best_step"] == results["best_step"]
    for name in ("dev_predictions.jsonl", "test_predictions.jsonl"):
        assert (tmp_path / name).read_bytes() == (run / name).read_bytes()


def test_pairs_get_an_aligner(tmp_path):
    support.write_scored_pairs(tmp_path / "task")
    with pretend(step_seconds=30), no_joint_stage():
        results = tlm_jax.fit(tmp_path / "task", workdir=tmp_path / "run")
    assert results["candidates"]["aligner"] > 70 and results["test"] > 70
    texts = [(row["text"], row["text_pair"]) for row in support.scored_pairs(40, 2)]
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
