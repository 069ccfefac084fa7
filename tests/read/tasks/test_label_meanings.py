"""What a label means: one class or two, a class or a number, one label or several, or none."""

import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import write_jsonl
from tests.task_files import NAMES, SETS, TEXTS, as_csv, counts_in, labels_in, read, write_csv
from tlm_jax import TlmError
from tlm_jax.config.schema import TaskOptions
from tlm_jax.kinds import Classification, label_names
from tlm_jax.network.training import inheriting
from tlm_jax.read import sources
from tlm_jax.read.tasks import checks, labelling

SINGLE = list(NAMES) * 20
TARGETS = [f"{i / 8:.3f}" for i in range(1, 60, 2)]
TOPICS = ("the pump leaks oil", "a gull took my lunch", "our train left early")


def advised(path, match):
    """The tasks that the flags in a file's refusal give, in the order of the flags."""
    with pytest.raises(TlmError, match=match) as refusal:
        read(path)
    flags = re.findall(r"--(\w+)[= ]('[^']*'|\S*)", str(refusal.value))
    return [read(path, **{key: "".join(shlex.split(value)).rstrip(".")}) for key, value in flags]


def by_topic(folder, names):
    rows = [(f"{TOPICS[i % 3]}, {TEXTS[i]}", names[i % 3]) for i in range(60)]
    return write_csv(folder / "topics.csv", ("text", "label"), rows)


def scored_as(path, model):
    options = TaskOptions(kind=model.kind)
    found = labelling.read({"dev": sources.find(str(path))}, options, model=model)
    return found.by_split["dev"][0].labels


@pytest.mark.parametrize(
    "slip",
    [
        *("Late fee", "late fee.", "late_fee", "latefee", '"late fee"', "**late fee**"),
        *("late fee\u200b", "\ufefflate fee", "late fe\u200de", "\uff4c\uff41\uff54\uff45 fee"),
    ],
)
def test_an_occasional_spelling_is_the_same_class(tmp_path, slip):
    task = read(as_csv(tmp_path, ["late fee", "login"] * 20 + [slip]))
    assert counts_in(task) == {"late fee": 21, "login": 20}


@pytest.mark.parametrize(
    "names",
    [
        ("İptal", "iptal", "SIZINTI", "s\u0131z\u0131nt\u0131"),
        ("ΘΈΜΑ", "θέμα", "ΛΑΘΟΣ", "λάθος"),
        ("Y", "y", "N", "n"),
        ("Refund", "refund", "login", "login"),
        ("refund\u200b", "refund", "login", "login\u2060"),
    ],
)
def test_two_common_spellings_of_the_same_texts_are_one_class(tmp_path, names):
    assert list(counts_in(read(as_csv(tmp_path, names * 15))).values()) == [30, 30]


@pytest.mark.parametrize(
    "names",
    [("C", "C++", "C#"), ("A", "A-", "A+"), ("1-2", "12", "1.2"), ("côte", "côté", "cote")],
)
def test_a_mark_with_a_meaning_makes_another_class(tmp_path, names):
    assert counts_in(read(as_csv(tmp_path, names * 9))) == dict.fromkeys(names, 9)


def test_codes_that_differ_by_case_stay_apart_in_training_and_scoring(tmp_path, caplog):
    task = read(by_topic(tmp_path, ("MW", "mW", "other")))
    assert counts_in(task) == {"MW": 20, "mW": 20, "other": 20}
    checks.warn_of_misspellings(task)
    assert "probably one" not in caplog.text
    assert task.scheme.encode(["mW", "MW", "OTHER", "mw"]) == ([[1], [0], [2], [3]], ("mw",))
    assert scored_as(as_csv(tmp_path, ["mW", "MW", "Other"]), task.scheme) == ["mW", "MW", "other"]
    assert task.scheme.numbered_as(("mW", "Other", "MW")).labels == ("mW", "other", "MW")
    assert inheriting.shared_classes(task.scheme, task.scheme) == {0: 0, 1: 1, 2: 2}
    assert inheriting.shared_classes(Classification(("Other", "mW")), task.scheme) == {1: 1, 2: 0}


def test_spellings_with_one_sign_of_being_two_classes_are_refused(tmp_path):
    words = by_topic(tmp_path, ("Polish", "polish", "other"))
    codes = as_csv(tmp_path, ["MW", "mW", "other"] * 20)
    for path in (words, codes):
        [task] = advised(path, "line 3: .* could be two classes or one")
        assert list(counts_in(task).values()) == [20, 20, 20]


def test_a_held_out_split_takes_the_spelling_of_train(tmp_path):
    write_csv(tmp_path / "train.csv", ("text", "label"), zip(TEXTS, ["a", "b"] * 9, strict=False))
    write_csv(tmp_path / "dev.csv", ("text", "label"), zip(TEXTS, ["A", "b"] * 30, strict=False))
    assert {example.label for example in read(tmp_path).splits["dev"]} == {"a", "b"}
    write_csv(tmp_path / "dev.csv", ("text", "label"), [("one", 0), ("two", 1)])
    with pytest.raises(TlmError, match=r"dev\.csv has the labels 0, 1, and train only a, b"):
        read(tmp_path)


@settings(max_examples=30)
@given(st.lists(st.text("aAb.İi _\u200b", min_size=1, max_size=3), min_size=1, unique=True))
def test_every_class_is_encoded_as_itself(names):
    scheme = Classification(label_names.in_order(names))
    assert scheme.encode(scheme.labels) == ([[i] for i in range(len(names))], ())


@pytest.mark.parametrize(
    "cells", [[-1, 0, 1, 2] * 20, [-1, 1, 2, 3, 4, 5] * 9, [-1] + [0, 1] * 60], ids=len
)
def test_minus_one_in_doubt_is_refused_and_either_answer_works(tmp_path, cells):
    without, kept = advised(as_csv(tmp_path, [*cells, "NA"]), "line 2: -1, in .* could be a class")
    assert labels_in(without) == [str(cell) for cell in cells if cell != -1]
    assert labels_in(kept) == list(map(str, cells))


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (TARGETS, ["-999"] * 12),
        (TARGETS, ["97.5"]),
        ([f"{i * 150}.5" for i in range(30)], ["-999"]),
        (list("12345") * 6, ["-999"] * 12),
        (list("12345") * 6, ["90"]),
    ],
)
def test_a_stray_number_is_refused_and_either_answer_works(tmp_path, usual, odd):
    without, kept = advised(as_csv(tmp_path, [*usual, *odd, "NA"]), "line 32: .* lies apart")
    assert (labels_in(without), labels_in(kept)) == (usual, usual + odd)


def test_one_refusal_settles_a_stray_number_and_a_word(tmp_path):
    without, _ = advised(as_csv(tmp_path, [*TARGETS, "not rated", "97,5"]), "lies apart")
    assert labels_in(without) == TARGETS


def test_a_stray_number_is_judged_by_the_model_that_is_scored(tmp_path):
    model = read(as_csv(tmp_path, TARGETS)).scheme
    narrow = [f"1.{i:02}" for i in range(11, 30)]
    assert scored_as(as_csv(tmp_path, [*narrow, "6.5"]), model)[-1] == "6.5"
    with pytest.raises(TlmError, match="--missing_labels=-999"):
        scored_as(as_csv(tmp_path, [*narrow, "-999"]), model)


@pytest.mark.parametrize(
    "codes",
    [
        [*(f"3.{i}" for i in range(13)), "4.0", "4.1"],
        [*(f"4{i}1.9" for i in range(10)), "038.9", "250.00"],
    ],
)
def test_dotted_codes_are_refused_and_then_spelt_as_in_the_file(tmp_path, codes):
    path = as_csv(tmp_path, codes * 6)
    classes, numbers = advised(path, "written like the code of a class")
    assert counts_in(classes) == dict.fromkeys(codes, 6)
    assert numbers.scheme.kind == "regression"
    assert scored_as(as_csv(tmp_path, codes[-2:]), classes.scheme) == codes[-2:]


@pytest.mark.parametrize("forms", [["{:.2f}"], ["{}"], ["{}", "{:.3f}"]])
def test_repeated_numbers_as_programs_print_them_are_a_regression(tmp_path, forms):
    task = read(as_csv(tmp_path, [form.format(i / 20) for i in range(40) for form in forms] * 6))
    assert task.scheme.kind == "regression"


@pytest.mark.parametrize("separator", [";", "; ", "|", " | "])
def test_labels_joined_by_a_plain_separator_are_split(tmp_path, separator):
    path = as_csv(tmp_path, map(separator.join, SETS))
    task = read(path)
    assert labels_in(task) == scored_as(path, task.scheme) == SETS
    assert len(read(path, kind="classification").scheme.labels) == 5


@pytest.mark.parametrize(
    ("separator", "sets"),
    [
        *((mark, [*SETS, ("birds", "fruit")]) for mark in (",", ", ", "/", " + ", " ", "\n")),
        (";", [("a", "b"), ("b", "c"), ("a", "c")] * 9),
        (",", [(str(i),) for i in range(15)] * 4 + [("2", "3"), ("4", "9")] * 4),
    ],
)
def test_labels_that_may_be_joined_are_refused_and_each_answer_works(tmp_path, separator, sets):
    several, *_, whole = advised(as_csv(tmp_path, map(separator.join, sets)), "several labels")
    assert labels_in(several) == sets
    assert (whole.scheme.kind, len(counts_in(whole))) == ("classification", len(set(sets)))


@pytest.mark.parametrize(
    "names",
    [
        ["FOOD#PRICE", "FOOD#TASTE", "WINE#PRICE"],
        ["science", "fiction", "science fiction"],
        ["Food, drink", "Sci/Tech", "R&D"],
        [*"12345", "1,5", "3,5"],
        [f"{i}.{j}".replace(".", ",") for i in range(10) for j in range(1, 10)],
    ],
)
def test_whole_names_and_decimal_commas_are_not_split(tmp_path, names):
    assert labels_in(read(as_csv(tmp_path, names * 6))) == names * 6


def test_a_row_for_each_annotator_is_decided_as_in_the_full_export(tmp_path):
    votes = [[name, NAMES[i % 2], name] for i, name in enumerate(SINGLE)]
    votes += [list(NAMES), ["", "", "birds"]]
    rows = [(TEXTS[i], i, each[who], who) for who in (1, 0, 2) for i, each in enumerate(votes)]
    header = ("text", "id", "sentiment", "annotator")
    objects = [dict(zip(header, row, strict=True)) for row in rows]
    table = write_csv(tmp_path / "a.csv", header, rows)
    for path in (table, write_jsonl(tmp_path / "a.json", objects)):
        task = read(path)
        assert labels_in(task) == [*SINGLE, "birds"] and counts_in(task).total() == 61
    unnamed = write_csv(tmp_path / "b.csv", header[:3], [row[:3] for row in rows])
    assert counts_in(read(unnamed)).total() == 184


def test_the_scores_of_several_raters_are_averaged(tmp_path):
    rows = [(TEXTS[i], rater, i + rater / 4) for i in range(20) for rater in range(3)]
    task = read(write_csv(tmp_path / "a.csv", ("text", "rater", "score"), rows))
    assert list(map(float, labels_in(task))) == [i + 0.25 for i in range(20)]


def test_an_annotator_with_a_row_for_each_label_is_refused_until_the_kind_is_given(tmp_path):
    rows = [
        (text, who, x) for text, its in zip(TEXTS, SETS, strict=False) for who in "pq" for x in its
    ]
    path = write_csv(tmp_path / "a.csv", ("text", "annotator", "label"), rows)
    with pytest.raises(TlmError, match="pass --kind multilabel"):
        read(path)
    assert labels_in(read(path, kind="multilabel")) == [its for its in SETS if its]


def test_the_numbers_of_sections_are_not_taken_for_targets(tmp_path):
    codes = [f"{whole}.{part}" for whole in (1, 2, 3) for part in (1, 2, 3, 4)]
    with pytest.raises(TlmError, match="--kind classification"):
        read(as_csv(tmp_path, codes * 5))
    assert read(tmp_path / "all.csv", kind="classification").scheme.labels == tuple(codes)
