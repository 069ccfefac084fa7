"""The printed scores, against scikit-learn on rows that the test itself knows to be unseen."""

import json
import random
import shutil

import numpy as np
import pytest
from sklearn import metrics

import tlm_jax
from tests import prose, support
from tests.pretending import pretend
from tests.support import read_jsonl
from tlm_jax import TlmError
from tlm_jax.cli import summaries
from tlm_jax.config.schema import TaskOptions
from tlm_jax.model.scoring import evaluating

SHORT = {"joint.steps": 0, "finetune.steps": 4, "finetune.eval_every": 1}


def fit(task, workdir):
    with pretend():
        return tlm_jax.fit(task, minutes=0.2, metric="accuracy", workdir=workdir)


def evaluate(run, task, split=None):
    return evaluating.evaluate(tlm_jax.load(run), str(task), split, TaskOptions())


def as_reply(row):
    return row | {"text": f"Re: {row['text']} (ticket 12)"}


def labels(path):
    return [row["label"] for row in read_jsonl(path)]


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    """The first 40 of dev's and of test's 100 rows are from train, half of them as replies."""
    folder = tmp_path_factory.mktemp("leaky")
    rng = random.Random(0)
    train = prose.rows(rng, 200)
    support.write_jsonl(folder / "train.jsonl", train)
    for name, seen in (("dev", train[:40]), ("test", train[40:80])):
        rows = [*seen[:20], *map(as_reply, seen[20:]), *prose.rows(rng, 60)]
        support.write_jsonl(folder / f"{name}.jsonl", rows)
    return folder


def accuracy(task, run, split, first=0):
    truth, guess = labels(task / f"{split}.jsonl"), labels(run / f"{split}_predictions.jsonl")
    return pytest.approx(100 * metrics.accuracy_score(truth[first:], guess[first:]))


def test_near_copies_with_labels_from_a_coin_score_as_a_coin_does(tmp_path):
    rows = prose.rows(random.Random(1), 500)
    file = support.write_jsonl(tmp_path / "rows.jsonl", [*rows, *map(as_reply, rows)])
    results = fit(file, tmp_path / "run")
    low, high = results["intervals"]["score"]
    assert results["test_texts_in_train"] == 0 and low < 50 < high < 80
    assert high - low > 24  # that of 50 rows, and not of the 100 that they are with their copies


def test_the_score_of_fit_leaves_out_what_was_trained_on_and_says_so(leaky, tmp_path):
    results = fit(leaky, tmp_path)
    assert results["test"] == accuracy(leaky, tmp_path, "test", 40)
    assert results["dev"] == accuracy(leaky, tmp_path, "dev", 40)
    assert results["test_as_published"] == accuracy(leaky, tmp_path, "test")
    assert results["test_as_published"] > results["test"] + 10
    assert results["examples"] == {"train": 200, "dev": 100, "test": 100}
    said = summaries.of_choice(results)
    assert "40 of the 100 test texts" in said and "40 dev texts" in said
    assert f"On 60 test rows, accuracy is {results['test']:.1f}" in said
    report = evaluate(tmp_path, leaky)
    assert (report["examples"], report["trained_on"]) == (100, 40)
    assert report["scores"] == pytest.approx(results["test_scores"])
    assert report["interval"] == pytest.approx(results["intervals"]["score"])


@pytest.mark.parametrize("as_published", [False, True])
def test_so_does_that_of_a_config_unless_it_is_the_papers(leaky, tmp_path, as_published):
    keys = {"task.path": leaky, "task.metric": "accuracy", "task.score_trained_on": as_published}
    results = support.train(tmp_path, SHORT | keys)
    first = 0 if as_published else 40
    assert results["test"] == accuracy(leaky, tmp_path, "test", first)
    [logged] = [row["dev"] for row in read_jsonl(tmp_path / "metrics.jsonl") if "dev" in row]
    assert logged == results["dev"] == accuracy(leaky, tmp_path, "dev", first)
    assert results["test_without_train_texts"] == accuracy(leaky, tmp_path, "test", 40)
    assert "40 of the 100 test texts" in summaries.of_networks(results)


def test_only_the_papers_config_keeps_the_published_ways():
    for name in ("paper:sciie,small", "base", "quick", "cpu", "finetune", "gpu", "tpu"):
        settings = support.settings(name)
        ours = (settings.rows.windows, settings.task.balance_labels, settings.finetune.calibrate)
        assert {*ours, not settings.task.score_trained_on} == {not name.startswith("paper")}


def test_a_split_that_is_all_from_train_gives_no_score(leaky, tmp_path):
    task = shutil.copytree(leaky, tmp_path / "task")
    shutil.copy(task / "train.jsonl", task / "test.jsonl")
    results = fit(task, tmp_path / "run")
    assert results["test"] is None and "test has no score" in summaries.of_choice(results)
    shutil.copy(task / "train.jsonl", task / "dev.jsonl")
    with pytest.raises(TlmError, match="trained on every dev text"):
        fit(task, tmp_path / "other")


def test_a_run_knows_the_texts_of_every_run_before_it(tmp_path):
    rng = random.Random(2)
    first, second, third = (prose.rows(rng, 120) for _ in range(3))

    def train(name, rows, keys):
        file = support.write_jsonl(tmp_path / f"{name}.jsonl", rows)
        return support.train(tmp_path / name, SHORT | {"task.path": file} | keys)

    one = train("one", first, {"task.split_seed": 5})
    held_out = {row["text"] for row in support.read_csv(tmp_path / "one/test_review.csv")}
    train("two", second, {"init_from": tmp_path / "one"})
    shutil.rmtree(tmp_path / "two/records")
    grown = train("grown", third[:10] + first, {"init_from": tmp_path / "one"})
    shutil.rmtree(tmp_path / "one")
    assert grown["test_texts_in_train"] == 0
    assert held_out <= {row["text"] for row in support.read_csv(tmp_path / "grown/test_review.csv")}
    assert evaluate(tmp_path / "grown", tmp_path / "grown.jsonl")["scores"] == pytest.approx(
        grown["test_scores"]
    )
    replies = support.write_jsonl(tmp_path / "replies.jsonl", map(as_reply, first + third))
    assert evaluate(tmp_path / "two", replies)["trained_on"] == one["examples"]["train"]


def test_texts_that_hold_their_label_are_remarked_on(tmp_path):
    rows = prose.rows(random.Random(3), 60, ["billing", "delivery"])
    tagged = [row | {"text": f"[{row['label']}] {row['text']}"} for row in rows]
    results = fit(support.write_jsonl(tmp_path / "rows.jsonl", tagged), tmp_path / "run")
    assert "All 60 texts hold their label" in summaries.of_choice(results)


def test_a_config_chooses_thresholds_and_offsets_which_predict_then_has(tmp_path):
    rng = random.Random(4)

    def tagged(row):
        return row | {"label": [row["label"], *rng.sample("tuvwxyz", rng.random() < 0.5)]}

    task = support.write_task(tmp_path / "task", tagged)
    support.write_jsonl(task / "dev.jsonl", map(tagged, support.examples(90, 8)))
    results = support.train(tmp_path / "run", SHORT | {"task.path": task, "finetune.steps": 20})
    assert results == json.loads((tmp_path / "run/results.json").read_text())
    rows = read_jsonl(task / "dev.jsonl")
    model = tlm_jax.load(tmp_path / "run")
    found = model.predict([row["text"] for row in rows])
    assert [row["label"] for row in found] == labels(tmp_path / "run/dev_predictions.jsonl")
    chances = np.array([list(row["probabilities"].values()) for row in found])
    truth = np.array([[name in row["label"] for name in model.labels] for row in rows])
    assert chances.mean(0) == pytest.approx(truth.mean(0), abs=0.02)
    at_a_half = 100 * metrics.f1_score(truth, chances > 0.5, average="macro")
    tuned = 100 * metrics.f1_score(truth, chances > results["thresholds"], average="macro")
    assert results["dev"] == pytest.approx(tuned) and tuned > at_a_half


@pytest.mark.parametrize(("count", "rho2"), [(2, 0.3), (28, 0.05)])
def test_many_labels_shrink_the_weight_of_the_mlm_loss(count, rho2):
    from tlm_jax.kinds.multilabel import Multilabel
    from tlm_jax.network.training import stages

    scheme = Multilabel(tuple(map(str, range(count))))
    assert stages._rho2(support.settings("quick"), scheme) == pytest.approx(rho2, abs=0.001)
