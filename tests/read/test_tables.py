import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import os
import tarfile
import unicodedata
import zipfile

import chardet
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tlm_jax import TlmError
from tlm_jax.read import files, tables
from tlm_jax.read.columns import Columns
from tlm_jax.read.files import BLOCK_SIZE, File, zstd


def read(path, **wanted):
    with tables.open_table(
        File(str(path), path.name), Columns(**{"labels": "required"} | wanted)
    ) as table:
        return [(row.text, row.label) for row in table.rows]


def save(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def delimited(rows, delimiter, quoting=csv.QUOTE_MINIMAL):
    csv.writer(out := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(
        [("text", "label"), *rows]
    )
    return out.getvalue()


def objects(rows):
    return [{"text": text, "label": label} for text, label in rows]


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(objects(rows)), out := io.BytesIO())
    return out.getvalue()


def workbook(rows):
    book = openpyxl.Workbook()
    for row in [("A title",), (), ("Text", "Label"), *rows]:
        book.active.append(row)
    for row in book.active:
        for cell in row:
            cell.data_type = "s"
    book.save(out := io.BytesIO())
    return out.getvalue()


WRITERS = {
    "comma.csv": lambda rows: delimited(rows, ","),
    "semicolon.CSV": lambda rows: delimited(rows, ";"),
    "quoted.csv": lambda rows: delimited(rows, ",", csv.QUOTE_ALL),
    "tab.tsv": lambda rows: delimited(rows, "\t"),
    "lines.jsonl": lambda rows: "\n".join(json.dumps(o, ensure_ascii=False) for o in objects(rows)),
    "lines.txt": lambda rows: "".join(json.dumps(o) + "\r\n" for o in objects(rows)),
    "array.json": lambda rows: json.dumps(objects(rows)),
    "indented.json": lambda rows: json.dumps(objects(rows), indent=2, ensure_ascii=False),
    "table.parquet": parquet,
    "book.xlsx": workbook,
}
COMPRESSORS = {
    "": bytes,
    ".gz": gzip.compress,
    ".ZST": zstd.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
}
PIECES = [*"ab ,;\t\n\"'|=\\{[é日🙂\u2028\u2029\x85", "null", "NA", "007"]
TEXTS = (
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=8)
    .map("".join)
    .map(str.strip)
    .filter(bool)
)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=40)
@given(
    rows=st.lists(st.tuples(TEXTS, st.sampled_from(["x", "y z"])), min_size=1, max_size=6),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    suffix=st.sampled_from(list(COMPRESSORS)),
)
def test_any_table_in_any_form_reads_back(tmp_path, name, rows, encoding, suffix):
    content = WRITERS[name](rows)
    content = content.encode(encoding) if isinstance(content, str) else content
    assert read(save(tmp_path, name + suffix, COMPRESSORS[suffix](content))) == rows


CLEAN = [("café, “fine”", "a"), ("007", "b")]


@pytest.mark.parametrize(
    "content",
    [
        'Export of 2026\n\n Category ,id, REVIEW,,\na,1,"café, “fine”",,\n,,,,\n\nb,2,007,,\n',
        "text;label\ncafé, “fine”\0\0;a\n007 \0;b\n",
        "text;label;;\ncafé, “fine”;a;;check this one\n007;b;;\n",
        "\ufefftext ;label\ncafé, “fine”;a\n\ufefftext ;label\n007;b\n",
        "sep=;\rsentence;target\rcafé, “fine”;a\r007;b",
        'text, label\n"café, “fine”", a\ntext, label\n007, b\n',
        "text;label\r\ncafé, “fine”;a\r\n007;b\r\n".encode("cp1252"),
        "text\tlabel\ncafé, “fine”\ta\n007\tb\n".encode("utf-16-le"),
        codecs.BOM_UTF16_BE + "text\tlabel\ncafé, “fine”\ta\n007\tb\n".encode("utf-16-be"),
        unicodedata.normalize("NFD", "text|label\ncafé, “fine”|a\n007|b\n"),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(save(tmp_path, "a.csv", content)) == CLEAN


def test_column_numbers_read_a_file_with_or_without_a_header(tmp_path):
    for header in ("", "label;text\n", "A title;\n\nlabel;text\n"):
        path = save(tmp_path, "a.csv", header + "a;café, “fine”\nb;007\n")
        assert read(path, text="1", label="0") == CLEAN


@pytest.mark.parametrize(
    "texts",
    [
        ['" Hi , " he said .', "plain", 'ends with "'],
        ['"opens', "swallowed", 'closes"'],
        ['"All quoted"', 'a "quoted" word'],
    ],
)
def test_bare_quotes_in_a_tsv_are_text(tmp_path, texts):
    content = "\ufeffQuality\t#1 String\n" + "".join(f"1\t{text}\n" for text in texts)
    assert read(save(tmp_path, "dev.tsv", content)) == [(text, "1") for text in texts]


def test_a_very_long_cell_and_a_long_array(tmp_path):
    rows = [("word " * 100_000 + "end", "a"), *[(f"row {i}", "b") for i in range(9000)]]
    for name in ("comma.csv", "array.json", "indented.json", "lines.jsonl"):
        assert read(save(tmp_path, name, WRITERS[name](rows))) == rows


def test_plain_text_keeps_every_line_whatever_it_holds(tmp_path):
    lines = ["[citation needed] a, b, c", "", '"text", he said', "{not json}"]
    found = read(save(tmp_path, "a.txt", "\n".join(lines)), labels="ignored")
    assert [text for text, _ in found] == lines


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\nfine,a\nwell, maybe,b\n", "a.csv, line 3: 3 cells"),
        ("a.csv", 'text,label\nfine,a\n"open,b\nmore,c\n', "a.csv, line 3: a cell that starts"),
        ("a.csv", "review,comment,label\na,b,c\n", "line 1: 'review' and 'comment'.*--text_column"),
        ("a.csv", "fine,a\nbad,b\n", "line 1: no text column.*--text_column"),
        (
            "a.csv",
            "text,verdict\nfine,a\n",
            "no label column among 'text', 'verdict'.*--label_column",
        ),
        ("a.csv", "text,label\né,a\n".encode() + b"\xe9,b\n", "line 3: .*--encoding"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b', "line 2: truncated or invalid"),
        ("a.json", '[{"text": "a", "label": 1},\n{"text": "b", "label": 1}', "not closed"),
        ("a.jsonl", '{"text": ["a"], "label": 1}', "line 1: the text is a list"),
        ("a.jsonl", '{"text":' + "[" * 100_000, "nested past the limit"),
        ("a.jsonl.gz", b"", "truncated"),
        ("a.json", '{"text": {"0": "a"}, "label": {"0": 1}}', "orient='records'"),
        ("a.tar", tarfile.TarInfo("a.csv").tobuf() + b"text,label\n", "a tar archive"),
        ("a.parquet", parquet(CLEAN)[:-20], "truncated or is not Parquet"),
        ("a.xlsx", workbook(CLEAN)[:-200], "damaged or is not a workbook"),
        ("a.csv", b"\xd0\xcf\x11\xe0\0\0\0\0", "binary"),
        ("a.txt", bytes(1000), "binary"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_read_is_refused_by_line(tmp_path, name, content, message):
    with pytest.raises(TlmError, match=message):
        read(save(tmp_path, name, content))


@pytest.mark.parametrize("suffix", list(COMPRESSORS)[1:])
def test_a_truncated_archive_is_never_taken_for_a_shorter_file(tmp_path, suffix):
    whole = COMPRESSORS[suffix](delimited([(f"row {i}", "a") for i in range(500)], ",").encode())
    for lost in (1, 9, len(whole) // 2):
        with pytest.raises(TlmError, match="truncated"):
            read(save(tmp_path, "a.csv" + suffix, whole[:-lost]))


@pytest.mark.parametrize(
    ("name", "start", "filler", "message"),
    [
        ("a.csv", b"text,label\n", b"x", "longer than the limit"),
        ("a.csv", b'text,label\n"', b"x" * 999 + b"\n", "longer than the limit"),
        ("a.json", b'[{"text": "', b"x", "longer than the limit"),
        ("a.csv", b"text,label\n", b"x" * 9999 + b",a\n", "expands to over 200 times"),
    ],
    ids=["line", "cell", "array", "rows"],
)
def test_a_file_that_expands_without_end_is_refused(tmp_path, name, start, filler, message):
    block = zstd.compress(filler * (2**23 // len(filler)))
    path = save(tmp_path, f"{name}.zst", zstd.compress(start) + block * 1000)  # 8 GB
    assert path.stat().st_size < files.MAX_ROW_CHARS
    with pytest.raises(TlmError, match=message):
        read(path)


def test_a_zip_archive_is_called_one(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "text,label\n")
    with pytest.raises(TlmError, match=r"zip archive.*Unpack it"):
        read(tmp_path / "a.zip")


def test_column_numbers_do_not_hide_an_unquoted_delimiter(tmp_path):
    with pytest.raises(TlmError, match="line 2: 3 cells"):
        read(save(tmp_path, "a.csv", "fine,a\nwell, maybe,b\nbad,b\n"), text="0", label="1")


@pytest.mark.parametrize(
    "content", ["Kommentar,Typ\nwhy,question\nnice,praise\n", "why,question\nhow,question\n"]
)
def test_a_class_is_not_taken_for_a_header(tmp_path, content):
    with pytest.raises(TlmError, match=r"'question' could be.*--text_column"):
        read(save(tmp_path, "a.csv", content), labels="ignored")


def test_a_byte_order_mark_outranks_a_named_encoding(tmp_path):
    path = save(tmp_path, "a.csv", "\ufeffa;café, “fine”\nb;007\n")
    for encoding in ("utf-8", "cp1251"):
        assert read(path, text="1", label="0", encoding=encoding) == CLEAN


FILLER = [("plain words " * 8 + "end", "a")] * 3000  # several blocks of ASCII


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_lone_accent_far_from_the_start(tmp_path, caplog, encoding, suffix):
    rows = [('<meta charset="windows-1252">', "a"), *FILLER, ("café", "b")]
    content = COMPRESSORS[suffix](delimited(rows, ",").encode(encoding))
    assert read(save(tmp_path, "a.csv" + suffix, content)) == rows
    if encoding == "utf-8":
        assert not caplog.messages
    else:
        [notice] = caplog.messages
        assert f"is read as {encoding}. --encoding" in notice


@pytest.mark.parametrize("offset", range(-4, 1))
@pytest.mark.parametrize("piece", ["🙂", "\r\n"])
def test_a_character_or_line_end_that_two_blocks_share(tmp_path, offset, piece):
    content = "x" * (BLOCK_SIZE + offset) + piece + "end"
    found = read(save(tmp_path, "a.txt", content), labels="ignored")
    assert [text for text, _ in found] == content.splitlines()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("first", "gap", "second", "line"),
    [
        (b"caf\xc3\xa9", 3000, b"caf\xc3", 3002),
        (b"caf\xc3", 3000, b"caf\xc3\xa9", 3002),
        (b"caf\xc3", 1, b"caf\xc3\xa9", 1),
    ],
)
def test_utf8_with_a_damaged_byte_is_refused(tmp_path, end, first, gap, second, line):
    content = end.encode().join([first, *[b"plain words " * 8] * gap, second, b"last"])
    with pytest.raises(TlmError, match=f"line {line}: the text is damaged.*--encoding"):
        read(save(tmp_path, "a.txt", content), labels="ignored")


CODE_PAGES = {
    "cp1250": ["Paczka nie dotarła, proszę o zwrot pieniędzy", "Hasło nie działa od środy"],
    "cp1251": ["Посылка не пришла вовремя", "С карты списали деньги дважды"],
    "cp1252": ["Das Paket ist „groß“ und kam zu spät", "Die Gebühr für März ist zu hoch"],
    "cp1253": ["Το δέμα δεν έφτασε ποτέ", "Η κάρτα μου χρεώθηκε δύο φορές"],
    "cp932": ["荷物がまだ届いていません", "パスワードを忘れてしまいました"],
    "gbk": ["我的包裹还没有送到，请退款", "我忘记了密码，无法登录"],
}


@pytest.mark.parametrize("encoding", CODE_PAGES)
def test_a_code_page_is_found_by_one_call(tmp_path, monkeypatch, encoding):
    calls = []
    detect = chardet.detect
    monkeypatch.setattr(chardet, "detect", lambda *a, **k: calls.append(1) or detect(*a, **k))
    rows = [(text, "a") for text in CODE_PAGES[encoding]] * 3000
    assert read(save(tmp_path, "a.csv", delimited(rows, ",").encode(encoding))) == rows
    assert len(calls) == 1


@pytest.mark.parametrize("encoding", CODE_PAGES)
def test_damaged_utf8_never_passes_for_a_code_page(tmp_path, encoding):
    lines = [text.encode() for text in CODE_PAGES[encoding] * 20]
    lines[6] = b"\xe9 " + lines[6]
    with pytest.raises(TlmError, match="line 7: the text is damaged"):
        read(save(tmp_path, "a.txt", b"\n".join(lines)), labels="ignored")


def test_a_named_encoding_is_used_without_a_notice(tmp_path, caplog):
    path = save(tmp_path, "a.csv", "text,label\nПривет,a\n".encode("cp866"))
    assert read(path, encoding="cp866") == [("Привет", "a")]
    assert not caplog.messages
    with pytest.raises(TlmError, match="no encoding called 'cp12511'"):
        read(path, encoding="cp12511")


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("```json\nROW\nROW\n```\n", "line 1: .*code fence"),
        ("ROW\nROW\n```\n", "line 3: .*code fence"),
        ("// made by hand\nROW\n", "line 1: .*a comment"),
        ("ROW\nROW # doubtful\n", "line 2: .*a comment"),
        ("[\nROW,\n/* old */ ROW\n]", "line 3: .*a comment"),
        ("ROW,\nROW,\n", "line 1: .*trailing comma"),
        ('ROW\n{"text": "a", "label": "b",}\n', "line 2: .*trailing comma"),
        ("ROW\n{'text': 'a'}\n", "line 2: .*plain double"),
    ],
)
def test_what_spoils_json_is_named(tmp_path, name, content, message):
    content = content.replace("ROW", '{"text": "a // b", "label": "c"}')
    with pytest.raises(TlmError, match=message):
        read(save(tmp_path, name, content), labels="ignored")


def test_bare_quotes_in_a_tsv_of_one_column(tmp_path):
    path = save(tmp_path, "a.tsv", 'sentence\n"Hi," he said\n')
    assert read(path, labels="ignored") == [('"Hi," he said', None)]


def test_a_workbook_with_notes_and_carriage_returns(tmp_path, caplog):
    path = save(tmp_path, "a.xlsx", workbook([("one_x000D_\ntwo", "a", "a note")]))
    assert read(path) == [("one\ntwo", "a")]
    assert "line 4: cells beyond" in caplog.text


@pytest.mark.parametrize("name", ["tab.tsv", "table.parquet"])
def test_a_pipe_is_read_once(tmp_path, name):
    rows = [('"Hi," he said', "a"), *CLEAN]
    content = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows)
    out, into = os.pipe()
    os.write(into, content.encode() if name == "tab.tsv" else parquet(rows))
    os.close(into)
    (tmp_path / name).symlink_to(f"/dev/fd/{out}")
    assert read(tmp_path / name) == rows
    os.close(out)


def test_parquet_checksums_are_checked(tmp_path):
    table = pa.Table.from_pylist(objects([("undamaged", "a")]))
    pq.write_table(table, out := io.BytesIO(), compression="none", write_page_checksum=True)
    with pytest.raises(TlmError, match="checksum"):
        read(save(tmp_path, "a.parquet", out.getvalue().replace(b"undamaged", b"endamaged")))
