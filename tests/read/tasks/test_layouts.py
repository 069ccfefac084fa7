"""Tasks as other programs lay them out."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import write_jsonl
from tests.task_files import (
    NAMES,
    SETS,
    TEXTS,
    as_csv,
    bits,
    counts_in,
    examples_in,
    labels_in,
    read,
    write_csv,
    write_hub_parquet,
)
from tlm_jax import TlmError, kinds
from tlm_jax.config import schema
from tlm_jax.read.tasks import reading

SINGLE = list(NAMES) * 8
ROWS = list(zip(TEXTS, SINGLE, strict=False))


@pytest.mark.parametrize("form", ["{label} {text}", "{text}\t{label}", "{label} , {text}"])
def test_fasttext(tmp_path, form):
    for sets, wanted in ((SETS, SETS), ([(name,) for name in SINGLE], SINGLE)):
        marks = [" ".join(f"__label__{name}" for name in names) for names in sets]
        lines = [form.format(label=mark, text=TEXTS[i]) for i, mark in enumerate(marks)]
        (tmp_path / "a.txt").write_text("\n".join([*lines, "", "no label here"]))
        task = read(tmp_path / "a.txt")
        assert labels_in(task) == wanted and len(examples_in(task)) == len(wanted)


def test_fasttext_names_its_splits_by_suffix_and_a_table_keeps_the_prefix(tmp_path):
    for name in ("notes.train", "notes.valid"):
        (tmp_path / name).write_text("__label__a one\n__label__b two\n")
    assert list(read(tmp_path).splits) == ["train", "dev"]
    path = write_csv(tmp_path / "a.csv", ("label", "text"), [(f"__label__{b}", a) for a, b in ROWS])
    assert read(path).scheme.labels[0] == "__label__birds"


def write_documents(folder, rows):
    for number, (text, label) in enumerate(rows):
        (folder / label).mkdir(parents=True, exist_ok=True)
        (folder / label / f"{number}.txt").write_text(f"{text}\n")


def test_a_folder_for_each_class(tmp_path):
    rows = [(f"Review, {text}\n\nThe end.", label) for text, label in ROWS]
    rows += [(text, "training") for text in TEXTS[:4]]
    write_documents(tmp_path / "unpacked", rows)
    task = read(tmp_path)
    assert sorted(example[::2] for example in examples_in(task)) == sorted(rows)
    for example, place in zip(task.splits["dev"], task.places["dev"], strict=True):
        assert f"/{example.label}/" in place.file


def test_class_folders_below_splits(tmp_path, caplog):
    write_documents(tmp_path / "train", [*ROWS, ("nobody read this", "unsup")])
    write_documents(tmp_path / "test", [("held out", "fruit")])
    (tmp_path / "train" / "urls.txt").write_text("a list\n")
    task = read(tmp_path)
    assert task.splits["test"] == [("held out", None, "fruit")]
    assert labels_in(task) == SINGLE and len(examples_in(task)) == 25
    assert "train/urls.txt (1)" in caplog.text


def test_tables_in_subfolders_are_no_classes(tmp_path):
    for year in (1, 2):
        write_csv(
            tmp_path / f"train/{year}/part-{year}.txt", ("text", "label"), ROWS[year - 1 :: 2]
        )
    assert labels_in(read(tmp_path)) == SINGLE


def test_parquet_names_its_classes_in_its_own_order(tmp_path):
    path = write_hub_parquet(tmp_path / "a.parquet", TEXTS[:26], [0, 1, 2] * 8 + [-1, -1], NAMES)
    task = read(path)
    assert (labels_in(task), task.scheme.labels) == (SINGLE, NAMES)
    assert kinds.from_json(json.loads(json.dumps(task.scheme.to_json()))) == task.scheme
    assert task.fingerprint != read(as_csv(tmp_path, SINGLE)).fingerprint
    assert read(path, rules=1).scheme.labels == ("-1", "0", "1", "2")
    with pytest.raises(TlmError, match="line 3: the file names 2 classes, but has 2"):
        read(write_hub_parquet(path, TEXTS[:24], [0, 1, 2] * 8, NAMES[:2]))


@pytest.mark.parametrize("write", [bits, lambda names: list(map(NAMES.index, names))])
def test_parquet_names_the_classes_in_lists(tmp_path, write):
    path = write_hub_parquet(tmp_path / "a.parquet", TEXTS[:30], list(map(write, SETS)), NAMES)
    assert labels_in(read(path)) == SETS


def annotation(*choices, question="topic", **fields):
    result = {"from_name": question, "type": "choices", "value": {"choices": list(choices)}}
    return {"result": [result], **fields}


def studio_export(path, annotations):
    tasks = [
        {"id": i, "annotations": each, "data": {"note": TEXTS[i], "label": "imported"}}
        for i, each in enumerate(annotations)
    ]
    path.write_text(json.dumps(tasks))
    return path


def test_label_studio(tmp_path, caplog):
    a, b = annotation("fruit"), annotation("tools")
    odd = [[b, a, a], [a, a, b | {"ground_truth": True}], [a | {"was_cancelled": True}], [a, b]]
    plain = [[annotation(name)] for name in SINGLE]
    task = read(studio_export(tmp_path / "a.json", [[]] * 60 + plain + odd))
    assert labels_in(task) == [*SINGLE, "fruit", "tools"]
    assert "left out 62 rows with no label: line 1, 2, 3" in caplog.text
    assert "2 tasks have annotations that differ" in caplog.text
    path = studio_export(tmp_path / "b.json", [[annotation(*names)] for names in SETS])
    assert labels_in(read(path)) == SETS


def test_label_studio_with_two_questions_or_only_spans(tmp_path):
    both = [[annotation(name), annotation("calm", question="mood")] for name in SINGLE]
    path = studio_export(tmp_path / "a.json", both)
    with pytest.raises(TlmError, match=r"'topic' and 'mood' are annotated.*--label_column"):
        read(path)
    for column in ("topic", "annotations[0].result[0].value.choices.0"):
        assert labels_in(read(path, text_column="data.note", label_column=column)) == SINGLE
    span = {"result": [{"type": "labels", "value": {"start": 0, "end": 4, "labels": ["X"]}}]}
    with pytest.raises(TlmError, match="pass --kind spans"):
        read(studio_export(path, [[span]]), kind="classification")


def test_prodigy(tmp_path, caplog):
    answers = ["accept"] * 18 + ["reject"] * 4 + ["ignore"] * 2
    rows = [(*row, answer) for row, answer in zip(ROWS, answers, strict=True)]
    header = ("text", "label", "answer", "_task_hash")
    hashed = [(*row, number) for number, row in enumerate(rows)]
    binary = [dict(zip(header, row, strict=True)) for row in hashed]
    choices = [{"text": t, "options": [], "accept": [x], "answer": a} for t, x, a in rows]
    for path in (
        write_jsonl(tmp_path / "a.jsonl", binary),
        write_jsonl(tmp_path / "b.jsonl", choices),
        write_csv(tmp_path / "c.csv", header, hashed),
    ):
        caplog.clear()
        assert labels_in(read(path)) == SINGLE[:18]
        assert "left out 6 rows with no label" in caplog.text
    assert labels_in(read(path, missing_labels="")) == SINGLE
    task = read(path, label_column="answer", missing_labels="ignore")
    assert counts_in(task) == {"accept": 18, "reject": 4}


@pytest.mark.parametrize("answers", [("accept", "reject"), ("Accept", "Reject")])
def test_an_answer_that_is_not_prodigys_takes_no_label_away(tmp_path, answers):
    rows = list(zip(TEXTS, SINGLE, answers * 12, strict=False))
    path = write_csv(tmp_path / "a.csv", ("text", "label", "answer"), rows)
    assert labels_in(read(path)) == SINGLE


def test_doccano_quotes_lines_of_fasttext_as_in_a_csv(tmp_path):
    forms = ["{}", "well, {}", 'the "best" {}', "{}\n\nsee above, please"]
    rows = [(forms[(i + 1) % 4].format(text), label) for i, (text, label) in enumerate(ROWS)]
    first, *rest = [[f"__label__{label} {text}"] for text, label in rows]
    task = read(write_csv(tmp_path / "a.txt", first, rest))
    assert sorted(example[::2] for example in examples_in(task)) == sorted(rows)


@pytest.mark.parametrize("column", ["", "sentiment"])
def test_the_label_key_may_first_come_after_many_rows(tmp_path, column):
    rows = [{"text": text, "score": 1} for text in TEXTS[100:300]]
    rows += [{"text": text, "score": 1, "sentiment": label} for text, label in ROWS]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    assert labels_in(read(tmp_path / "a.json", label_column=column)) == SINGLE


def test_doccano_may_call_the_text_data(tmp_path):
    rows = [{"id": i, "data": TEXTS[i], "label": names} for i, names in enumerate(SETS)]
    assert labels_in(read(write_jsonl(tmp_path / "a.jsonl", rows))) == SETS


def test_dotted_paths(tmp_path):
    rows = [
        {"post": {"words": TEXTS[i]}, "marks": [{"name": name} for name in names]}
        for i, names in enumerate(SETS)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    for path in (write_jsonl(tmp_path / "a.jsonl", rows), tmp_path / "a.parquet"):
        assert labels_in(read(path, text_column="post.words", label_column="marks.name")) == SETS
        firsts = labels_in(read(path, text_column="post.words", label_column="marks.0.name"))
        assert firsts == [names[0] for names in SETS]
        with pytest.raises(TlmError, match=r"no text column 'post\.word'"):
            read(path, text_column="post.word")
    with pytest.raises(TlmError, match=r"'post\.words', 'marks\.name'"):
        read(tmp_path / "a.jsonl")


def test_a_title_and_a_body(tmp_path):
    rows = [(text, "" if i % 4 else "more", label) for i, (text, label) in enumerate(ROWS)]
    path = write_csv(tmp_path / "a.csv", ("Subject", "body", "label"), rows)
    wanted = sorted(f"{title}\n{body}".strip() for title, body, _ in rows)
    for text, pair in (("subject,body", ""), ("subject", "body")):
        task = read(path, text_column=text, pair_column=pair)
        assert sorted(example.text for example in examples_in(task)) == wanted
        assert task.columns == {"text": "Subject,body", "label": "label"}
    assert read(path).columns["text"] == "Subject,body"
    write_csv(path, ("Subject", "body", "label"), [("a title", *row) for row in ROWS])
    assert read(path, text_column="subject", pair_column="body").scheme.paired


def test_several_dev_files_are_one_split_unless_they_may_be_copies(tmp_path):
    write_csv(tmp_path / "train.csv", ("text", "label"), ROWS)
    for name in ("dev1", "dev2", "validation_news"):
        write_csv(tmp_path / f"{name}.csv", ("text", "label"), [(name, "fruit")])
    task = read(tmp_path)
    assert [example.text for example in task.splits["dev"]] == ["dev1", "dev2", "validation_news"]
    assert task.places["dev"][1] == (str(tmp_path / "dev2.csv"), 2)
    write_csv(tmp_path / "dev2 (1).csv", ("text", "label"), [("dev2", "fruit")])
    with pytest.raises(TlmError, match="could each be the dev split"):
        read(tmp_path)


def test_each_example_knows_its_line(tmp_path):
    path = as_csv(tmp_path, ["", "-", *SINGLE])
    task = read(path)
    for split, examples in task.splits.items():
        assert task.places[split] == [(str(path), TEXTS.index(e.text) + 2) for e in examples]
    by_hand = reading.Task(task.name, task.scheme, task.splits, task.columns)
    assert (by_hand.fingerprint, by_hand.places) == (task.fingerprint, {})


@pytest.mark.parametrize(
    ("stems", "names"),
    [(["a_3", "a", "a"], ["a_3", "a", "a_4"]), (["a", "a", "a_2"], ["a", "a_2", "a_2_3"])],
)
def test_tasks_get_names_that_differ(tmp_path, stems, names):
    paths = [
        str(write_csv(tmp_path / str(i) / f"{stem}.csv", ("text", "label"), ROWS))
        for i, stem in enumerate(stems)
    ]
    assert [task.name for task in reading.read_tasks(schema.TaskOptions(tuple(paths)))] == names
