"""Files that pass for something else: each is read rightly, or the doubt and its flag are named."""

import pytest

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
    write_hub_parquet,
)
from tlm_jax import TlmError
from tlm_jax.read import tables
from tlm_jax.read.columns import Columns
from tlm_jax.read.files import File

COLUMNS = ",".join(NAMES)
SINGLE = list(NAMES) * 8
TARGETS = [f"{i / 8:.3f}" for i in range(1, 60, 2)]


def switches(folder, off, on, sets=SETS):
    rows = [(TEXTS[i], *((off, on)[bit] for bit in bits(names))) for i, names in enumerate(sets)]
    return write_csv(folder / "a.csv", ("text", *NAMES), rows)


@pytest.mark.parametrize(("off", "on"), [("F", "T"), ("", "x"), ("", "1"), ("-1", "1")])
def test_label_columns_keep_their_rows_of_no_class(tmp_path, off, on):
    sets = [*SETS, (), ()]
    assert labels_in(read(switches(tmp_path, off, on, sets), label_column=COLUMNS)) == sets


def test_a_blank_row_has_no_label_where_off_has_a_mark(tmp_path):
    path = switches(tmp_path, 0, 1)
    path.write_text(f"{path.read_text()}{TEXTS[99]},,,\n")
    assert labels_in(read(path, label_column=COLUMNS)) == SETS


@pytest.mark.parametrize(("off", "on"), [("nee", "ja"), ("Unticked", "Ticked"), ("", "Ticked")])
def test_columns_of_other_words_are_refused(tmp_path, off, on):
    with pytest.raises(TlmError, match=r"line \d+: .* mostly repeat a name.* as 1 and 0"):
        read(switches(tmp_path, off, on, SETS * 2), label_column=COLUMNS)


@pytest.mark.parametrize(
    "write",
    [
        lambda row: [("no", "Yes")[bit] for bit in row],
        lambda row: str(["FT"[bit] for bit in row]),
        lambda row: " ".join(f"{bit:.1f}" for bit in row),
        lambda row: f"tensor({row}, device='cuda:1', dtype=torch.int8)",
        lambda row: f"tensor({row}, grad_fn=<RoundBackward0>)",
    ],
)
def test_more_spellings_of_vectors(tmp_path, write):
    path = as_jsonl(tmp_path, map(write, [[1, 0, 1], [0, 1, 1], [0, 1, 0]] * 8))
    assert labels_in(read(path)) == [("0", "2"), ("1", "2"), ("1",)] * 8
    assert read(path, rules=1).scheme.labels != ("0", "1", "2")


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["1 0", "0 1", "1 1"], [("0",), ("1",), ("0", "1")]),
        (["0", "1", "0 1"], ["0", "1", "0 1"]),
        ([["yes"], ["no"]], ["yes", "no"]),
        ([[0, 4], [2, 4], [0, 2]], [("0", "4"), ("2", "4"), ("0", "2")]),
        (["__label__y __label__x", "__label__y"], [("__label__x", "__label__y"), ("__label__y",)]),
    ],
)
def test_the_whole_file_says_what_a_cell_is(tmp_path, cells, wanted):
    assert labels_in(read(as_jsonl(tmp_path, cells * 12))) == wanted * 12


@pytest.mark.parametrize("cells", [[[5, 0, 2], [1, 2, 0]], [[1.5, 2.5], [2.5, 7.25]]])
def test_counts_and_scores_are_refused_unless_they_are_called_classes(tmp_path, cells):
    path = as_jsonl(tmp_path, cells * 12)
    with pytest.raises(TlmError, match=r"line 1: .*counts or scores.*--kind multilabel"):
        read(path)
    wanted = {str(item) for cell in cells for item in cell}
    for options in ({"kind": "multilabel"}, {"rules": 1}):
        assert set(read(path, **options).scheme.labels) == wanted


def test_tags_between_commas_are_no_classes(tmp_path):
    with pytest.raises(TlmError, match=r"line 2: there are \d+ words, but 3 tags"):
        read(as_csv(tmp_path, ["B-X,O,O", "O,O,B-Y,I-Y"] * 9))


@pytest.mark.parametrize("word", ["pending", "k.A.", "-nan"])
def test_a_common_word_among_targets_is_refused_by_line(tmp_path, word):
    path = as_csv(tmp_path, TARGETS + [word] * 12)
    with pytest.raises(TlmError, match=r"line 32: .*--missing_labels"):
        read(path)
    assert labels_in(read(path, missing_labels=word)) == TARGETS
    assert read(path, rules=1).scheme.kind == "classification"


def test_codes_with_a_point_stay_classes(tmp_path):
    codes = [*TARGETS[:14], "V10.3", "V58.6", "E88.1"]
    assert counts_in(read(as_csv(tmp_path, codes * 4))) == dict.fromkeys(codes, 4)


def test_named_columns_outrank_the_layout_of_fasttext(tmp_path):
    marks = [f"__label__{name}" for name in SINGLE]
    path = write_csv(tmp_path / "a.csv", ("note", "bin"), zip(TEXTS, marks, strict=False))
    assert labels_in(read(path, text_column="note", label_column="bin")) == marks


def test_a_stale_class_label_is_ignored(tmp_path):
    task = read(write_hub_parquet(tmp_path / "a.parquet", TEXTS[:24], SINGLE, NAMES))
    assert task.fingerprint == read(as_csv(tmp_path, SINGLE)).fingerprint


@pytest.mark.parametrize("name", ["2019/{}.txt", "{}.eml", "{}.0fa3c2d19be4"])
@pytest.mark.parametrize("classes", [("web-development", "law"), ("training", "law", "art")])
def test_class_folders_under_any_names(tmp_path, name, classes):
    for i, label in enumerate(classes * 12):
        path = tmp_path / label / name.format(i)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(TEXTS[i])
    assert labels_in(read(tmp_path)) == list(classes * 12)


def test_prose_under_a_line_like_a_header_stays_whole(tmp_path):
    def texts(lines):
        (tmp_path / "a.txt").write_text("\n".join(lines))
        file = File(str(tmp_path / "a.txt"), "a.txt")
        with tables.open_table(file, Columns(section="corpus")) as table:
            return [row.text for row in table.rows]

    prose = ["review, rating", "it rained, so we left", "later on, it cleared"]
    assert texts(prose) == prose
    assert texts(["review, rating", "it rained, 2", "it cleared, 5"]) == ["it rained", "it cleared"]
