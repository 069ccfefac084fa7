import random

import pytest

from tests.support import examples, write_jsonl, write_task
from tlm_jax import TlmError
from tlm_jax.config import schema
from tlm_jax.read import sources
from tlm_jax.read.tasks import checks, labels, reading


def read(path, **options):
    return reading.read_task(str(path), schema.TaskOptions(**options))


def with_labels(folder, names, **options):
    rows = [{"text": f"text {i}", "label": name} for i, name in enumerate(names * 10)]
    return read(write_jsonl(folder / "all.jsonl", rows), **options)


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        ([1, "1", 1.0, " 1 ", "1,0", 10, "2", -3], ("-3", "1", "2", "10")),
        (["1" * 5000, "x"], ("1" * 5000, "x")),
        ([True, "TRUE", False, "False"], ("false", "true")),
        (["Good", "good ", "good", "very  bad"], ("good", "very bad")),
        (["NA", "null", "007"], ("007", "NA", "null")),
        (["e\u0301te\u0301", "été", "x"], ("x", "été")),
    ],
)
def test_spellings_of_a_label_are_one_class(tmp_path, written, classes):
    assert with_labels(tmp_path, written).scheme.labels == classes


def test_merging_by_case_gives_a_notice(tmp_path, caplog):
    with_labels(tmp_path, ["Good", "good", "good", "bad"])
    assert "'Good' is merged into 'good'" in caplog.text


def test_kinds_are_inferred(tmp_path):
    scheme = with_labels(tmp_path, [f"{i},5" for i in range(20)]).scheme
    assert (scheme.kind, round(scheme.mean)) == ("regression", 10)
    assert with_labels(tmp_path, [["a", "b"], [], "['b']"]).scheme.kind == "multilabel"
    assert with_labels(tmp_path, ["a; b", "c"], label_separator=";").scheme.labels == (
        "a",
        "b",
        "c",
    )


def test_a_metric_that_does_not_suit_the_labels_is_refused_on_reading(tmp_path):
    with_labels(tmp_path, [["a", "b"], ["b"]])
    with pytest.raises(TlmError, match="matthews does not apply to a multilabel task"):
        reading.read_tasks(
            schema.TaskOptions(path=(str(tmp_path / "all.jsonl"),), metric=("matthews",))
        )


def test_a_thousands_separator_is_not_taken_for_a_decimal_comma(tmp_path):
    for other in ("950", "0.5"):
        with pytest.raises(TlmError, match="line 2: the comma in '1,200' could part thousands"):
            with_labels(tmp_path, [other, "1,200"], kind="regression")
    for other in ("5", "3,800", "950,5"):
        task = with_labels(tmp_path, [other, "1,200", "4,250"], kind="regression")
        assert [1.2] in task.scheme.encode([e.label for e in task.splits["train"]])[0]


def test_one_file_is_split_by_seed_with_duplicates_together(tmp_path):
    rows = [{"text": f"text {i}", "label": "rare" if i % 10 == 0 else "common"} for i in range(400)]
    rows += [{"text": f"TEXT  {i}", "label": rows[i]["label"]} for i in range(100)]
    task = read(write_jsonl(tmp_path / "a.jsonl", rows))
    for split in ("dev", "test"):
        assert 35 <= len(task.splits[split]) <= 65
    keys = [{example.key for example in part} for part in task.splits.values()]
    assert sum(map(len, keys)) == len(set.union(*keys)) == 400
    random.Random(0).shuffle(rows)
    assert set(read(write_jsonl(tmp_path / "b.jsonl", rows)).splits["dev"]) == set(
        task.splits["dev"]
    )
    assert read(tmp_path / "a.jsonl", split_seed=1).splits["dev"] != task.splits["dev"]


def test_a_missing_dev_is_cut_from_train_and_test_may_lack_labels(tmp_path):
    write_jsonl(tmp_path / "Train.jsonl", examples(100, 0))
    (tmp_path / "TEST.csv").write_text("id,text\n1,one\n2,\n3,three\n")
    (tmp_path / "README.md").write_text("about the test")
    task = read(tmp_path)
    train, dev, test = map(len, task.splits.values())
    assert (train + dev, test) == (100, 3) and 5 <= dev <= 15
    assert {example.label for example in task.splits["test"]} == {None}


def test_rows_that_lack_a_half_are_reported_by_line(tmp_path, caplog):
    write_task(tmp_path)
    (tmp_path / "dev.jsonl").unlink()
    (tmp_path / "validation.csv").write_text(
        'text,label\n"two\nlines",sea\n,sky\nno label,\nlast,food\n'
    )
    assert [e[::2] for e in read(tmp_path).splits["dev"]] == [
        ("two\nlines", "sea"),
        ("last", "food"),
    ]
    assert "1 rows with no text: line 4" in caplog.text
    assert "1 rows with no label: line 5" in caplog.text


def test_checks_name_unseen_labels_and_shared_texts(tmp_path, caplog):
    write_task(tmp_path)
    write_jsonl(tmp_path / "test.jsonl", [*examples(2, 0), {"text": "new", "label": "land"}])
    checks.describe(read(tmp_path))
    assert "text from 'text', label from 'label'" in caplog.text
    assert "labels that train lacks, which can never be predicted: land" in caplog.text
    assert "2 of the 3 test texts are also in train" in caplog.text


def test_the_fingerprint_is_of_the_examples_and_not_of_the_files(tmp_path):
    rows = examples(30, 0)
    (tmp_path / "b.tsv").write_text(
        "class\tsentence\n" + "".join(f"{r['label']}\t{r['text']}\n" for r in rows)
    )
    assert (
        read(write_jsonl(tmp_path / "a.jsonl", rows)).fingerprint
        == read(tmp_path / "b.tsv").fingerprint
    )
    assert (
        read(write_jsonl(tmp_path / "c.jsonl", rows[1:])).fingerprint
        != read(tmp_path / "b.tsv").fingerprint
    )


def test_tasks_that_cannot_be_used(tmp_path, monkeypatch):
    with pytest.raises(TlmError, match="nowhere does not exist"):
        read(tmp_path / "nowhere")
    with pytest.raises(TlmError, match="only one label, 'same'"):
        with_labels(tmp_path, ["same", "SAME", "same"])
    with pytest.raises(TlmError, match="line 2: 'high' is not a number"):
        with_labels(tmp_path, [0.5, "high"], kind="regression")
    with pytest.raises(TlmError, match="too few"):
        read(write_jsonl(tmp_path / "few.jsonl", examples(3, 0)))
    (tmp_path / "h.csv").write_text("Kommentar,Urteil\n" + "gut so,ja\nnicht gut,nein\n" * 9)
    with pytest.raises(TlmError, match="line 1: 'Kommentar' looks like a header"):
        read(tmp_path / "h.csv", text_column="0", label_column="1")
    (write_task(tmp_path / "two") / "train.csv").write_text("text,label\na,b\n")
    with pytest.raises(TlmError, match="could each be the train split"):
        read(tmp_path / "two")
    monkeypatch.setattr(labels, "MAX_LABELS", 2)
    with pytest.raises(TlmError, match="3 different labels, past the limit"):
        with_labels(tmp_path, ["a", "b", "c"])


def test_globs_and_folders_give_each_file_once_under_a_relative_name(tmp_path):
    for name in ("a/x.jsonl", "a/deep/y.txt.gz", "a/.hidden.txt", "a/photo.png", "b/x.jsonl"):
        write_jsonl(tmp_path / name, [{"text": name}])
    found = sources.find_corpus([f"{tmp_path}/a", f"{tmp_path}/b/*.jsonl", f"{tmp_path}/a/x.jsonl"])
    assert [file.name for file in found] == ["deep/y.txt.gz", "x.jsonl", "x.jsonl (2)"]
    assert [file.name for file in sources.find(f"{tmp_path}/**/y.*")] == ["a/deep/y.txt.gz"]
    with pytest.raises(TlmError, match="No file matches"):
        sources.find(f"{tmp_path}/*.csv")


def test_a_question_and_a_sentence_are_a_pair(tmp_path):
    rows = "".join(f"{i}\tWho is {i}?\tHe is {i}.\t{i % 2}\n" for i in range(30))
    (path := tmp_path / "qnli.tsv").write_text("index\tquestion\tsentence\tlabel\n" + rows)
    assert read(path).columns == {"text": "question", "pair": "sentence", "label": "label"}
    assert read(path, pair_column="none").columns["text"] == "sentence"


def test_no_file_or_column_of_a_task_is_passed_over_silently(tmp_path, caplog):
    (tmp_path / "TrainData.csv").write_text("review,label\n" + "good,a\nbad,b\n")
    (tmp_path / "dev.csv").write_text("text,review,label\nother,fine,a\n")
    (tmp_path / "testset.csv").write_text("review,rating\npoor,b\n")
    (tmp_path / "holdout.csv").write_text("review,label\nfair,a\n")
    assert [part[0].text for part in read(tmp_path).splits.values()] == ["good", "fine", "poor"]
    assert "do not say train, dev or test: holdout.csv" in caplog.text
    assert "the label is from 'rating', but train's is from 'label'" in caplog.text
