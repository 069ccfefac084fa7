"""What corpora and `predict` read of layouts that are no plain table."""

import json

import pytest

from tlm_jax import TlmError
from tlm_jax.read import columns, files, tables
from tlm_jax.read.columns import Columns
from tlm_jax.read.files import File

ROWS = [{"text": f"row {i}", "label": i % 2} for i in range(3)]
TEXTS = [row["text"] for row in ROWS]


def rows_of(folder, name, content, **wanted):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with tables.open_table(File(str(folder / name), name), Columns(**wanted)) as table:
        return list(table.rows)


def texts_of(folder, name, content, **wanted):
    return [row.text for row in rows_of(folder, name, content, **wanted)]


@pytest.mark.parametrize("section", ["corpus", "task"])
@pytest.mark.parametrize(
    "first", ["Review, at last", "text, message", "Well, comment", "Message; reply", "Content,more"]
)
def test_prose_is_never_cut(tmp_path, first, section):
    lines = [first, *(f"In year {i}, it rained; then it did not" for i in range(9)), "The end"]
    assert texts_of(tmp_path, "a.txt", "\n".join(lines), section=section) == lines


@pytest.mark.parametrize(
    "content",
    [
        'Id,Review\n1,"Oh, yes\nand, no\nand, so"\n',
        'id, text\n1, "Oh, yes\nand, no\nand, so"\n',
        'Review\tId\n"Oh, yes\nand, no\nand, so"\t1\n',
    ],
)
def test_a_table_named_txt_is_still_one(tmp_path, content):
    assert texts_of(tmp_path, "a.txt", content, section="corpus") == ["Oh, yes\nand, no\nand, so"]


def test_lines_or_whole_files_on_request(tmp_path):
    assert texts_of(tmp_path, "a.txt", "id,text\n1,a\n", text="each line") == ["id,text", "1,a"]
    assert texts_of(tmp_path, "a.txt", "one\r\ntwo\r\n", text="each file") == ["one\ntwo"]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "whole",
    [
        {"data": ROWS},
        {"version": 1.5, "description": "a set", "fields": [{"a": 1}], "data": ROWS, "size": 3},
        {"tickets": ROWS},
        {"data": TEXTS},
    ],
)
def test_rows_inside_an_object(tmp_path, whole, indent):
    assert texts_of(tmp_path, "a.json", json.dumps(whole, indent=indent)) == TEXTS


def test_a_wrapper_is_streamed_and_checked_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ROW_CHARS", 100_000)
    content = json.dumps({"data": ROWS * 4000})
    assert [row.line for row in rows_of(tmp_path, "a.json", content)] == list(range(1, 12_001))
    for lost in (1, 2, 30):
        with pytest.raises(TlmError, match="truncated"):
            rows_of(tmp_path, "a.json", content[:-lost])
    with pytest.raises(TlmError, match="'train' and 'test' could each hold the rows"):
        rows_of(tmp_path, "a.json", json.dumps({"train": ROWS, "test": ROWS}))


@pytest.mark.parametrize("count", [1, 2])
def test_a_row_that_holds_objects_is_no_wrapper(tmp_path, count):
    for row in ({"text": "own", "data": ROWS}, {"body": "own", "replies": ROWS}):
        assert texts_of(tmp_path, "a.jsonl", (json.dumps(row) + "\n") * count) == ["own"] * count


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.txt", "__label__x one\ntwo __label__y\n", ""),
        (
            "a.json",
            json.dumps([{"data": {"words": w}, "annotations": []} for w in ("one", "two")]),
            "",
        ),
        ("a.jsonl", '{"a": {"b": "one"}}\n{"a": {"b": null}, "c": "two"}\n', "a.b,c"),
        ("a.csv", "one,,x\n,two,y\n", "0,1"),
        ("a.csv", '"a,b",a,b\none,x,y\ntwo,x,y\n', "a,b"),
    ],
)
def test_a_corpus_is_read_as_a_task_is(tmp_path, name, content, text):
    assert texts_of(tmp_path, name, content, text=text, section="corpus") == ["one", "two"]


def test_the_work_on_a_wide_table_grows_with_its_header_and_not_its_cells(tmp_path, monkeypatch):
    names = [f"c{i}" for i in range(2000)]
    content = ",".join(["text", *names]) + "\n" + ("word" + ",0" * 2000 + "\n") * 60
    calls = []
    plain = columns.plain
    monkeypatch.setattr(columns, "plain", lambda name: calls.append(1) or plain(name))
    found = rows_of(tmp_path, "a.csv", content, label=",".join(names), labels="required")
    assert [len(row.label) for row in found] == [2000] * 60
    assert len(calls) < 30 * len(names)
