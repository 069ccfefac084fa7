import json

import pyarrow as pa
import pytest

import tlm_jax
from tests import support
from tests.pretending import pretend
from tests.support import read_csv
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.regression import Regression
from tlm_jax.model.linear import suspects

NAMES = tuple(support.TOPICS)
TEXTS = [row["text"] for row in support.examples(150, 0)]
WRONG = {4: "food", 50: "sea"}  # truly sea and sky


@pytest.fixture(scope="module")
def noisy_task(tmp_path_factory):
    folder = support.write_task(tmp_path_factory.mktemp("noisy") / "topics")
    rows = support.read_jsonl(folder / "train.jsonl")
    for number, label in WRONG.items():
        rows[number]["label"] = label
    support.write_jsonl(folder / "train.jsonl", rows)
    return folder


def assert_finds_the_wrong_rows(run):
    top = read_csv(run / "suspects.csv")[:2]
    assert {(r["file"], r["line"], r["text"], r["label"], r["proposed"]) for r in top} == {
        ("train.jsonl", str(row + 1), TEXTS[row], label, NAMES[row % 3])
        for row, label in WRONG.items()
    }


def test_fit_lists_the_wrong_rows_and_a_repeat_takes_no_notice_of_the_time(
    noisy_task, tmp_path, monkeypatch, caplog
):
    with pretend():
        tlm_jax.fit(noisy_task, minutes=0.2, workdir=tmp_path / "first")
        monkeypatch.setattr(suspects, "_A_CHARACTER", 1.0)
        tlm_jax.fit(noisy_task, repeat=tmp_path / "first", workdir=tmp_path / "again")
        assert "no suspects.csv" not in caplog.text
        tlm_jax.fit(noisy_task, minutes=0.2, workdir=tmp_path / "slow")
    assert_finds_the_wrong_rows(tmp_path / "first")
    assert read_csv(tmp_path / "again/suspects.csv") == read_csv(tmp_path / "first/suspects.csv")
    assert "no suspects.csv" in caplog.text and not (tmp_path / "slow/suspects.csv").exists()


def test_records_alone_give_them_once_for_all_seeds(noisy_task, tmp_path, monkeypatch):
    tlm_jax.write_records(noisy_task, support.config(), tmp_path / "records")
    keys = {"records": tmp_path / "records", "joint.steps": 0}
    support.train(tmp_path / "run", keys)
    assert_finds_the_wrong_rows(tmp_path / "run")
    assert "suspects.csv" in json.loads((tmp_path / "run/manifest.json").read_text())["checksums"]
    monkeypatch.setattr(suspects, "ranked", None)
    support.train(tmp_path / "again", keys | {"seed": 1})
    again = (tmp_path / "again/suspects.csv").read_bytes()
    assert again == (tmp_path / "run/suspects.csv").read_bytes()


@pytest.mark.parametrize(
    ("scheme", "proposed"),
    [
        (Multilabel(NAMES), ["food"]),
        (Regression(mean=1, deviation=0.8), pytest.approx(0, abs=0.6)),
    ],
)
def test_the_other_kinds_have_suspects(scheme, proposed):
    labels = [[number % 3] for number in range(150)]
    labels[9] = [2]
    rows, columns = suspects.ranked(scheme, TEXTS, labels)
    assert (rows[0], columns["proposed"][0]) == (9, proposed)


def test_copies_do_not_vouch_for_each_other_and_a_lone_class_is_no_suspect():
    texts = [*TEXTS, *["soup oven bread cheese"] * 4, "ship wave tide"]
    labels = [[number % 3] for number in range(150)] + [[2]] * 4 + [[3]]
    rows, _ = suspects.ranked(Classification((*NAMES, "lone")), texts, labels)
    assert rows[:4].tolist() == [150, 151, 152, 153] and 154 not in rows
    assert not len(suspects.ranked(Classification(NAMES[:2]), TEXTS[:2], [[0], [1]])[0])


def test_a_large_task_is_sampled_with_a_notice(caplog):
    scheme = Classification(NAMES)
    large = pa.table({"text": pa.repeat("a few words of text", 3_000_000)})
    assert 0 < suspects.rows_in(scheme, large, 1) < suspects.rows_in(scheme, large) < len(large)
    table = pa.table({"line": range(150), "text": TEXTS})
    wrong = range(1, 150, 15)  # every third row, as an even sample of 50 would take, has none
    labels = [[0 if row in wrong else row % 3] for row in range(150)]
    data = suspects.as_csv(scheme, table, labels, 50)
    assert int(data.splitlines()[1].split(b",")[0]) in wrong and "50 of 150" in caplog.text
