import html.parser
import json
import shutil

import pytest
from sklearn import feature_extraction, metrics, pipeline, svm

import tlm_jax
from tests import support
from tests.pretending import pretend
from tlm_jax import TlmError
from tlm_jax.jobs.report import advice, findings
from tlm_jax.jobs.report import page as report_page
from tlm_jax.model.runs.run import Run

MARKUP = '<script src="//x/y"></script>{{ 7 * 7 }}\x1b'


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_report_is_self_contained_and_can_be_drawn_again_from_the_run_alone(run, tmp_path):
    page, results = Page(run / "report.html"), json.loads((run / "results.json").read_text())
    assert len(page.links) == 2 and all(link.startswith("data:image/png") for link in page.links)
    assert f"this model{results['dev']:.1f}{results['test']:.1f}" in page.text
    assert "part-0.jsonl" in page.text and "by bm25 with K=5" in page.text
    copy = shutil.copytree(run, tmp_path / "copy", ignore=shutil.ignore_patterns("report.html"))
    report_page.write(Run(str(copy)))
    assert support.contents(copy) == support.contents(run)
    (copy / "findings.json").unlink()
    with pytest.raises(TlmError, match="Run its training command again"):
        report_page.write(Run(str(copy)))


def test_a_lost_contest_gets_advice_and_users_text_stays_text(tmp_path):
    def noisy(row):
        return row | {"label": MARKUP if len(row["text"]) % 4 == 0 else row["label"]}

    task, run = support.write_task(tmp_path / "task", noisy), tmp_path / "run"
    untrained = {"joint.steps": 0, "finetune.steps": 1, "finetune.learning_rate": 1e-9}
    support.train(run, {"task.path": task} | untrained, report=True)
    page, found = Page(run / "report.html"), findings.read(Run(str(run)))
    assert "TF-IDF wins" in page.text and "set joint.steps and corpus.path" in page.text
    assert MARKUP[:-1] + r"\x1b" in page.text and "script" not in page.tags

    def column(file, key):
        return [row[key] for row in support.read_jsonl(file)]

    truth, guess = (
        column(p, "label") for p in (task / "test.jsonl", run / "test_predictions.jsonl")
    )
    matrix = metrics.confusion_matrix(truth, guess, labels=list(found["classes"]))
    assert found["confusion"] == matrix.tolist()
    wrong = [
        max(row["probabilities"].values())
        for row, label in zip(
            support.read_jsonl(run / "dev_predictions.jsonl"),
            column(task / "dev.jsonl", "label"),
            strict=True,
        )
        if row["label"] != label
    ]
    assert wrong and [row["weight"] for row in found["mistakes"]] == sorted(wrong, reverse=True)

    train = [column(task / "train.jsonl", key) for key in ("text", "label")]
    words = feature_extraction.text.TfidfVectorizer(
        token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True
    )

    characters = feature_extraction.text.TfidfVectorizer(
        analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True
    )

    def f1(split, cost):
        model = pipeline.make_pipeline(
            pipeline.make_union(words, characters), svm.LinearSVC(C=cost, random_state=0)
        ).fit(*train)
        texts, labels = (column(task / f"{split}.jsonl", key) for key in ("text", "label"))
        return 100 * metrics.f1_score(labels, model.predict(texts), average="macro")

    cost = 1.0  # seven dev rows are too few to choose one by
    assert found["baselines"]["tfidf"] == pytest.approx({s: f1(s, cost) for s in ("dev", "test")})
    assert json.loads((run / "results.json").read_text())["baseline"] == found["baselines"]["tfidf"]
    commonest = [max(train[1], key=train[1].count)] * len(truth)
    assert found["baselines"]["majority"]["test"] == pytest.approx(
        100 * metrics.f1_score(truth, commonest, average="macro")
    )


def test_a_linear_model_has_a_report_that_shows_each_mistake_once(tmp_path):
    rows = support.examples(900, 0)
    for row in rows[::9]:
        row["label"] = "sea"
    with pretend(report=True):
        task = support.write_jsonl(tmp_path / "t.jsonl", rows)
        results = tlm_jax.fit(task, minutes=0.2, workdir=tmp_path / "run")
    page, found = Page(tmp_path / "run/report.html"), findings.read(Run(results["workdir"]))
    assert "{:.1f} to {:.1f}".format(*results["intervals"]["score"]) in page.text
    assert "mark" in page.tags and "img" not in page.tags and "--min_confidence" in page.text
    sizes = [point["rows"] for point in found["learning_curve"]]
    assert len(sizes) == 4 and sizes[-1] == pytest.approx(8 * sizes[0], abs=4)
    assert all(page.text.count(row["text"]) <= 1 for row in found["mistakes"])
    suspect = support.read_csv(tmp_path / "run/suspects.csv")[0]
    assert f"{suspect['text']} t.jsonl, line {suspect['line']}" in page.text


@pytest.mark.parametrize(
    ("gain", "choice", "seconds", "verdict"),
    [
        (4.0, "blend", 500, "More labels should help more"),
        (0.1, "blend", 500, "More minutes should help more"),
        (0.1, "blend", 50, "Neither"),
        (0.1, "linear", 500, "Neither"),
    ],
)
def test_the_advice_weighs_labels_against_minutes(gain, choice, seconds, verdict):
    results = {"dev": 80, "examples": {"train": 900}, "stages": {"joint": {}}}
    curve = [{"rows": 450, "dev": 75 - gain}, {"rows": 900, "dev": 75}]
    results |= {"choice": choice, "seconds": seconds}
    found = advice.next_step(results, {"learning_curve": curve}, {"minutes": 10})
    assert found[0].startswith(verdict)
