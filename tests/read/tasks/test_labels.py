"""Labels as people store them: several, none, misspelt, or of tokens."""

import json
import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_jsonl
from tests.task_files import (
    NAMES,
    SETS,
    TEXTS,
    as_csv,
    as_jsonl,
    bits,
    counts_in,
    labels_in,
    read,
    write_csv,
)
from tlm_jax import TlmError
from tlm_jax.kinds.label_names import as_number
from tlm_jax.read.tasks import checks, labels

POSITIONS = [tuple(str(i) for i, bit in enumerate(bits(names)) if bit) for names in SETS]
PRINTERS = {
    "json": lambda names: json.dumps(list(names)),
    "list": lambda names: str(list(names)),
    "tuple": lambda names: str(tuple(names)),
    "numpy": lambda names: str(np.array(names)),
    "numpy repr": lambda names: repr(np.array(names)),
    "numpy items": lambda names: str(list(np.array(names))),
}
OTHER_PRINTERS = {
    "set": lambda names: str(set(names)),
    "unquoted": lambda names: f"[{', '.join(names)}]",
    "postgres": lambda names: f"{{{','.join(names)}}}",
    "r": lambda names: f"c({json.dumps(names)[1:-1]})",
    "label studio": lambda names: json.dumps({"choices": names}) if names[1:] else names[0],
    "spacy": lambda names: str({name: float(name in names) for name in NAMES}),
    "doccano": "#".join,
}


@pytest.mark.parametrize("printer", PRINTERS | OTHER_PRINTERS)
def test_printed_lists_are_several_labels(tmp_path, printer):
    task = read(as_csv(tmp_path, map((PRINTERS | OTHER_PRINTERS)[printer], SETS)))
    assert (task.scheme.kind, labels_in(task)) == ("multilabel", SETS)


@given(
    st.lists(st.text("ab ,'\"\\[](){}:é", min_size=1, max_size=6), min_size=1, max_size=30),
    st.sampled_from(list(PRINTERS)),
)
def test_any_printed_names_read_back(names, printer):
    assert labels.parse_printed(PRINTERS[printer](names)) == names


@pytest.mark.parametrize(
    "name", ["[removed]", "(none)", "(0, 10]", "[1-5]", "{x}", "f(a, b)", "C#"]
)
def test_a_class_with_brackets_or_a_hash_stays_whole(tmp_path, name):
    assert counts_in(read(as_csv(tmp_path, [name, "C"] * 9))) == {name: 9, "C": 9}


@pytest.mark.parametrize(
    "write",
    [
        lambda row: row,
        lambda row: [bool(bit) for bit in row],
        lambda row: [2 * bit - 1 for bit in row],
        lambda row: str(np.array(row)),
        lambda row: str(np.array(row, float)),
        lambda row: str(np.array(row, bool)),
        lambda row: repr(np.array(row, np.int8)),
        lambda row: " ".join(map(str, row)),
    ],
)
def test_multi_hot_vectors_give_their_positions(tmp_path, write):
    assert labels_in(read(as_jsonl(tmp_path, [write(bits(names)) for names in SETS]))) == POSITIONS


def test_one_hot_vectors_are_a_classification_and_lists_of_0_and_1_are_not_vectors(tmp_path):
    task = read(as_jsonl(tmp_path, [[1, 0], [0, 1], [-1, -1]] * 8))
    assert (task.scheme.kind, labels_in(task)) == ("classification", ["0", "1"] * 8)
    task = read(as_jsonl(tmp_path, [[0], [1], [1, 0]] * 8))
    assert labels_in(task) == [("0",), ("1",), ("0", "1")] * 8
    as_jsonl(tmp_path, [[1, 0], [0, 1]] * 8).rename(tmp_path / "train.jsonl")
    as_jsonl(tmp_path, [[0, 1]]).rename(tmp_path / "dev.jsonl")
    assert read(tmp_path).splits["dev"][0].label == "1"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[1, 0, 0], [0, 1, 1]] * 9 + [[1, 0]], "line 19: the vector has 2 places"),
        ([[1, 0, 0], [0, 1, 1], [0, 2, 0]] * 9, "line 3: .* more than 0 and 1"),
        ([[0.9, 0.1], [0.25, 0.75]] * 9, "line 1: .* more than 0 and 1"),
        ([str(np.eye(2000, dtype=int)[0])], "line 1: the list was printed with '...'"),
        ([{"id": 7, "name": "a"}], "line 1: .*dotted path"),
        ([1.5, 2.5] * 3 + [i / 7 for i in range(20)] + [1e308], "line 27: .* past the limit"),
    ],
)
def test_labels_that_would_be_misread_are_refused_by_line(tmp_path, cells, message):
    with pytest.raises(TlmError, match=message):
        read(as_jsonl(tmp_path, cells))


@pytest.mark.parametrize(
    ("off", "on"), [(0, 1), ("", "x"), ("FALSE", "TRUE"), ("no", "Yes"), ("0.0e+00", "1.0e+00")]
)
def test_a_column_for_each_label(tmp_path, off, on):
    rows = [(TEXTS[i], *((off, on)[bit] for bit in bits(names))) for i, names in enumerate(SETS)]
    path = write_csv(tmp_path / "a.csv", ("text", *NAMES), [*rows, ("unmarked", -1, -1, -1)])
    task = read(path, label_column="fruit, tools,Birds")
    assert labels_in(task) == SETS and sum(counts_in(task).values()) == len(SETS)


def test_columns_of_0_and_1_are_suggested_and_other_numbers_refused(tmp_path):
    rows = [(i, TEXTS[i], *bits(names)) for i, names in enumerate(SETS)]
    with pytest.raises(TlmError, match=r"pass --label_column fruit,tools,birds$"):
        read(write_csv(tmp_path / "a.csv", ("id", "text", *NAMES), rows))
    with pytest.raises(TlmError, match="line 4: the column 'id' has '2'"):
        read(tmp_path / "a.csv", label_column="id,fruit")
    with pytest.raises(TlmError, match="no label column 'toads'"):
        read(tmp_path / "a.csv", label_column="fruit,toads")


def test_columns_for_a_first_and_a_second_label(tmp_path):
    rows = [(TEXTS[i], *(*names, "")[:2]) for i, names in enumerate(SETS)]
    path = write_csv(tmp_path / "a.csv", ("text", "tag1", "tag2"), rows)
    assert labels_in(read(path, label_column="tag1,tag2")) == SETS


@pytest.mark.parametrize(
    ("classes", "markers"),
    [
        (["0", "1", "2"], ["-1", "NA", "None", "-", "?", "#N/A", "nan"]),
        (["a", "b"], ["-1", "\u2013", "<NA>"]),
        (["-1", "1"], ["n/a"]),
        (["-1", "0", "1"], ["null"]),
        (["-2", "-1", "0", "3"], []),
        (["false", "true"], ["NA"]),
        (["High", "Low", "None"], ["-"]),
        (["None", "Some"], []),
        (["+", "-", "0"], []),
        (["billing", "login", "other"], ["nan", "N/A", "?"]),
    ],
)
def test_no_label_is_told_from_a_class(tmp_path, caplog, classes, markers):
    task = read(as_csv(tmp_path, classes * 9 + markers))
    assert counts_in(task) == dict.fromkeys(classes, 9)
    assert (f"left out {len(markers)} rows with no label" in caplog.text) == bool(markers)


def test_the_flag_overrules_what_was_assumed(tmp_path, caplog):
    path = as_csv(tmp_path, ["-1", "0", "1", "NA"] * 9)
    assert read(path).scheme.labels == ("-1", "0", "1")
    assert "'-1' is taken for a class, in 9 rows" in caplog.text
    assert "'NA' is taken for no label: --missing_labels" in caplog.text
    assert read(path, missing_labels="-1, na").scheme.labels == ("0", "1")
    for as_written in ({"missing_labels": ""}, {"rules": 1}):
        assert read(path, **as_written).scheme.labels == ("-1", "0", "1", "NA")


def test_minus_one_in_a_held_out_split_alone_is_no_class(tmp_path):
    write_csv(tmp_path / "train.csv", ("text", "label"), zip(TEXTS, [0, 1] * 9, strict=False))
    write_csv(tmp_path / "dev.csv", ("text", "label"), [("a", 0), ("b", -1)])
    write_csv(tmp_path / "test.csv", ("text", "label"), [("c", "?"), ("d", -1)])
    splits = read(tmp_path).splits
    assert [e.label for e in splits["dev"] + splits["test"]] == ["0", None, None]


def test_a_regression_with_gaps_stays_one(tmp_path):
    targets = [f"{i / 8:.3f}" for i in range(1, 60, 2)]
    task = read(as_csv(tmp_path, [*targets, *["NA", "-1", "."] * 5]))
    assert (task.scheme.kind, labels_in(task)) == ("regression", targets)
    assert labels_in(read(as_csv(tmp_path, [*targets, "-0.5", "-1"])))[-1] == "-1"


def test_lists_of_one_class_are_a_classification(tmp_path):
    single = list(NAMES) * 8
    lists = [[name] for name in single]
    wanted = read(as_csv(tmp_path, single)).fingerprint
    assert read(as_jsonl(tmp_path, lists)).fingerprint == wanted
    rows = [
        {"text": text, "options": [], "accept": names, "answer": "accept"}
        for text, names in zip(TEXTS, [*lists, [], []], strict=False)
    ]
    path = write_jsonl(tmp_path / "prodigy.jsonl", rows)
    assert read(path).fingerprint == wanted
    assert counts_in(read(path, kind="multilabel"))[()] == 2


@pytest.mark.parametrize("write", [bits, lambda names: dict(zip(NAMES, bits(names), strict=True))])
def test_a_row_with_every_class_off_is_an_example_of_none(tmp_path, write):
    sets = [(name,) for name in NAMES] * 8 + [(), ()]
    assert counts_in(read(as_jsonl(tmp_path, map(write, sets))))[()] == 2


def test_many_empty_lists_are_no_class_or_no_label_as_the_user_says(tmp_path):
    path = as_jsonl(tmp_path, [["a"], ["b"], []] * 9)
    with pytest.raises(TlmError, match=r"line 3: 9 of 27 .*--kind class.*--kind multilabel"):
        read(path)
    assert counts_in(read(path, kind="multilabel")) == {("a",): 9, ("b",): 9, (): 9}
    for options in ({"kind": "classification"}, {"missing_labels": "[]"}):
        assert counts_in(read(path, **options)) == {"a": 9, "b": 9}


@pytest.mark.parametrize(
    "row",
    [
        {"label": ["B-X", "O", "O", "B-Y", "I-Y", "O"]},
        {"label": "B-X O O B-Y I-Y O"},
        {"label": ["NOUN", "NOUN", "NUM", "ADP", "DET", "NOUN"]},
        {"label": [3, 0, 0, 5, 6, 0]},
        {"label": [[0, 4, "THING"]]},
        {"label": '[{"start": 0, "end": 4, "labels": ["THING"]}]'},
        {"spans": [{"start": 0, "end": 4, "label": "THING"}], "answer": "accept"},
        {"tokens": ["a", "b"], "ner_tags": [0, 1]},
    ],
)
def test_labels_of_tokens_are_no_classes(tmp_path, row):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": text} | row for text in TEXTS[:20]])
    with pytest.raises(TlmError, match="pass --kind spans"):
        read(path, kind="multilabel")


def test_a_file_with_a_word_a_line_has_no_classes(tmp_path):
    (tmp_path / "a.txt").write_text("Mina NNP B-PER\nrows VBZ O\nhome NN O\n\n" * 9)
    with pytest.raises(TlmError, match="pass --kind spans"):
        read(tmp_path / "a.txt", kind="classification")


def test_odd_labels_get_a_warning_with_their_line(tmp_path, caplog):
    cells = ["refund", "late parcel"] * 9 + ["Refund ", "refnud"]
    checks.describe(read(as_csv(tmp_path, cells)))
    assert "'Refund' is merged into 'refund'" in caplog.text
    assert "line 21: 'refnud' (1 rows) and 'refund' (10) are probably one" in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        ("cat", "car"),
        ("hiring", "firing"),
        ("level 1", "level 11"),
        ("plan a", "plan ab"),
        ("C", "C++"),
        ("grade A", "grade A-"),
        ("male", "female"),
    ],
)
def test_different_classes_are_not_called_one(names):
    assert checks.probably_one(dict.fromkeys(names, 10)) == []


def test_a_slip_among_many_classes_is_found_without_comparing_all_pairs(monkeypatch):
    rng = np.random.default_rng(0)
    names = ["".join(row) for row in rng.choice(list(string.ascii_lowercase), (10_000, 9))]
    compared = []
    is_a_slip = checks._is_a_slip
    monkeypatch.setattr(checks, "_is_a_slip", lambda *a: compared.append(1) or is_a_slip(*a))
    slip = names[5000][:4] + names[5000][5:]
    assert checks.probably_one(dict.fromkeys(names, 9) | {slip: 1}) == [(names[5000], slip)]
    assert len(compared) < 10


def test_a_long_run_of_digits_is_no_trap():
    assert as_number("1" * 1_000_000 + "x") is None
