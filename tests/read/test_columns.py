"""Headers and names that mislead: each is read rightly, or refused with advice that works."""

import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import write_jsonl
from tests.task_files import NAMES, SETS, TEXTS, bits, examples_in, labels_in, read, write_csv
from tlm_jax import TlmError

SINGLE = list(NAMES) * 8
ROWS = list(zip(TEXTS, SINGLE, strict=False))


def advised(path, **options):
    """Returns the columns that each reading in the refusal gives, as a shell would pass it."""
    with pytest.raises(TlmError) as refusal:
        read(path, **options)
    flag = r"--\w+_column (?:'[^']+'|\w+(?:,\w+)*)"
    readings = []
    for flags in re.findall(rf"{flag}(?: {flag})?", str(refusal.value)):
        words = shlex.split(flags)
        given = {name[2:]: value for name, value in zip(words[::2], words[1::2], strict=True)}
        readings.append(read(path, **given).columns)
    return readings


@pytest.mark.parametrize("second", ["Labels", "Labels.1"])
@pytest.mark.parametrize("label", ["", "2,3"])
def test_jira_repeats_its_column_of_labels(tmp_path, second, label):
    rows = [(TEXTS[i], f"K-{i}", *(*names, "")[:2]) for i, names in enumerate(SETS)]
    path = write_csv(tmp_path / "a.csv", ("Description", "Key", "Labels", second), rows)
    assert labels_in(read(path, label_column=label)) == SETS
    assert labels_in(read(path, text_column="0", label_column=label)) == SETS


def test_repeated_texts_are_chosen_by_number(tmp_path):
    rows = [("other", *row) for row in ROWS]
    path = write_csv(tmp_path / "a.csv", ("Comment", "Comment", "label"), rows)
    with pytest.raises(TlmError, match=r"2 columns are called 'Comment'.*such as 0, or 0,1"):
        read(path)
    assert labels_in(read(path, text_column="1")) == SINGLE
    assert all(e.text.startswith("other\nnote") for e in examples_in(read(path, text_column="0,1")))


@pytest.mark.parametrize(
    "header",
    [
        ("", 0, 1),
        ("Unnamed: 0", 0, 1),
        ("", "V1", "V2"),
        (0, 1, 2),
        ("n", "What they said", "label"),
    ],
)
def test_a_header_is_no_row_when_columns_are_numbered(tmp_path, header):
    path = write_csv(tmp_path / "a.csv", header, [(i, *row) for i, row in enumerate(ROWS)])
    task = read(path, text_column="1", label_column="2")
    assert sorted(example[::2] for example in examples_in(task)) == sorted(ROWS)


def test_the_index_of_pandas_is_not_the_column_that_it_calls_0(tmp_path):
    path = write_csv(tmp_path / "a.csv", ("", 0, 1), [(i, *row) for i, row in enumerate(ROWS)])
    with pytest.raises(TlmError, match=r"rows' numbers.*add 1"):
        read(path, text_column="0", label_column="1")


WORDED = ("Start Date", "Response ID", "What broke?", "Where?")
CODED = [f'{{"ImportId":"{name}"}}' for name in ("startDate", "_recordId", "QID1", "QID2")]


@pytest.mark.parametrize(
    ("headings", "text", "label"),
    [
        ([WORDED, CODED], "Q1", "Q2"),
        ([WORDED, CODED], "What broke?", "Where?"),
        ([WORDED, CODED], "2", "3"),
        ([WORDED], "Q1", "Q2"),
        ([("", "", "Open-Ended Response", "Response")], "Q1", "Q2"),
    ],
)
def test_a_surveys_extra_headings_are_no_rows(tmp_path, headings, text, label):
    rows = [*headings, *(("2024-01-01", f"R{i}", *row) for i, row in enumerate(ROWS))]
    path = write_csv(tmp_path / "a.csv", ("StartDate", "ResponseId", "Q1", "Q2"), rows)
    task = read(path, text_column=text, label_column=label)
    assert sorted(example[::2] for example in examples_in(task)) == sorted(ROWS)


@pytest.mark.parametrize("title", ["Title", "thread_title", "EmailSubject", "Subject line"])
def test_a_title_is_read_in_any_format(tmp_path, title):
    rows = [
        {"product_title": "mug", "body": text, title: f"case {i}", "label": label}
        for i, (text, label) in enumerate(ROWS)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    write_jsonl(tmp_path / "a.jsonl", rows)
    write_csv(tmp_path / "a.csv", rows[0], map(dict.values, rows))
    wanted = {f"case {i}\n{text}" for i, (text, _) in enumerate(ROWS)}
    for name in ("a.parquet", "a.jsonl", "a.csv"):
        assert {example.text for example in examples_in(read(tmp_path / name))} == wanted
        assert labels_in(read(tmp_path / name, text_column="body")) == SINGLE


@pytest.mark.parametrize(
    ("code", "prose", "readings"),
    [
        ("subject", "body", [{"text": "subject,body"}, {"text": "body"}]),
        ("Job title", "body", [{"text": "Job title,body"}, {"text": "body"}]),
        ("pair", "text", [{"text": "text", "pair": "pair"}, {"text": "text"}]),
        ("question", "sentence", [{"text": "question", "pair": "sentence"}, {"text": "sentence"}]),
        ("comment", "They said", [{"text": "They said"}, {"text": "comment"}]),
    ],
)
def test_a_column_of_codes_is_not_taken_for_text(tmp_path, code, prose, readings):
    rows = [(f"kind {i % 11}", *row) for i, row in enumerate(ROWS)]
    path = write_csv(tmp_path / "a.csv", (code, prose, "label"), rows)
    assert advised(path) == [reading | {"label": "label"} for reading in readings]


def test_other_columns_are_left_alone(tmp_path):
    rows = [(text, "mail", "aspect", label) for text, label in ROWS]
    task = read(write_csv(tmp_path / "a.csv", ("text", "channel", "text_pair", "label"), rows))
    assert task.columns == {"text": "text", "pair": "text_pair", "label": "label"}


def test_one_of_several_label_columns_is_not_taken_alone(tmp_path):
    rows = [(TEXTS[i], *bits(names)) for i, names in enumerate(SETS)]
    path = write_csv(tmp_path / "a.csv", ("text", "price", "quality", "service"), rows)
    assert [found["label"] for found in advised(path)] == ["quality", "price,quality,service"]
