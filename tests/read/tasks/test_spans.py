"""Files of entities, as each tool writes them, all give the same spans."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_jsonl
from tlm_jax import TlmError
from tlm_jax.config.schema import TaskOptions
from tlm_jax.read import sources
from tlm_jax.read.tasks import labelling, reading, span_cells

WORDS = [["Ada", "King", "Bo", "saw", "😀", "Rome"], ["#", "none", "here"], ["In", "New", "York"]]
TAGS = {
    "iob2": ["B-PER I-PER B-PER O O B-LOC", "O O O", "O B-LOC I-LOC"],
    "iob1": ["I-PER I-PER B-PER O O I-LOC", "O O O", "O I-LOC I-LOC"],
    "bioes": ["B-PER E-PER S-PER O O S-LOC", "O O O", "O B-LOC E-LOC"],
    "bilou": ["B-PER L-PER U-PER O O U-LOC", "o o o", "O b_LOC l_LOC"],
}
ROWS = [
    ("Ada King Bo saw 😀 Rome", [(0, 8, "PER"), (9, 11, "PER"), (18, 22, "LOC")]),
    ("# none here", []),
    ("In New York", [(3, 11, "LOC")]),
]
ODD = [("  😀😀 Zoe\u0308 met\r\nＢｏ ", [(5, 9, "PER"), (15, 17, "PER")]), (" nobody ", [])]


def read(path, **options):
    found = labelling.read({"train": sources.find(str(path))}, TaskOptions(**options))
    assert found.kind.kind == "spans"
    examples = reading.examples_of(found.by_split["train"])
    return [(e.text, [(s.start, s.end, s.label) for s in e.label]) for e in examples]


def conll(path, line="{word}\t{tag}", scheme="iob2", top="", ending="\n"):
    sentences = (
        "".join(
            line.format(word=word, tag=tag, number=n, chunk=["B-NP", "B-VP", "I-NP"][n % 3]) + "\n"
            for n, (word, tag) in enumerate(zip(words, tags.split(), strict=True), 1)
        )
        for words, tags in zip(WORDS, TAGS[scheme], strict=True)
    )
    path.write_bytes((top + "\n".join(sentences)).replace("\n", ending).encode())
    return path


@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.tsv", "eng.train"])
@pytest.mark.parametrize(
    "layout",
    [
        *({"scheme": scheme} for scheme in TAGS),
        {"line": "{word} NN {chunk} {tag}", "top": "-DOCSTART- -X- -X- O\n\n"},
        {"line": "{word} _ _ {tag}", "top": "# id 17\tdomain=en\n"},
        {"line": "{number}\t{word}\t{tag}\tO"},
        {"line": "{tag}\t{word}"},
        {"line": "{word}   {tag} ", "ending": "\r\n", "top": "\ufeff\n\n"},
        {"top": "token\tBIO\n"},
        {"line": "{word} -X- _ {tag}"},
    ],
)
def test_conll(tmp_path, name, layout):
    assert read(conll(tmp_path / name, **layout)) == ROWS


def test_conll_of_a_script_with_no_spaces_gets_none(tmp_path):
    (path := tmp_path / "a.conll").write_text("我 O\n在 O\n北 B-LOC\n京 I-LOC\nIBM B-ORG\n")
    assert read(path) == [("我在北京 IBM", [(2, 4, "LOC"), (5, 8, "ORG")])]


@pytest.mark.parametrize(
    ("bad", "message"), [("York\tX-LOC", "'X-LOC' is no tag"), ("York", "1 of the 2 columns")]
)
def test_a_bad_line_of_conll_is_named(tmp_path, bad, message):
    path = conll(tmp_path / "a.conll")
    path.write_text(path.read_text().replace("York\tI-LOC", bad))
    with pytest.raises(TlmError, match=f"a.conll, line 14: .*{message}"):
        read(path)


def test_tokens_and_tags_of_hugging_face(tmp_path):
    tags = [its.split() for its in TAGS["iob2"]]
    rows = [{"id": "1", "tokens": w, "ner_tags": t} for w, t in zip(WORDS, tags, strict=True)]
    assert read(write_jsonl(tmp_path / "a.jsonl", rows)) == ROWS

    names = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    table = pa.table({"tokens": WORDS, "ner_tags": [list(map(names.index, its)) for its in tags]})
    with pytest.raises(TlmError, match=r"line 1: the tags are numbers.*to_parquet"):
        read(write_jsonl(tmp_path / "b.jsonl", table.to_pylist()))
    features = {"ner_tags": {"feature": {"names": names, "_type": "ClassLabel"}, "_type": "List"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == ROWS

    with open(tmp_path / "a.csv", "w", newline="") as file:  # as pandas prints lists
        csv.writer(file).writerows([["tokens", "tags"], *zip(WORDS, tags, strict=True)])
    assert read(tmp_path / "a.csv") == ROWS


def units(text, offset):
    return len(text[:offset].encode("utf-16-le")) // 2


def studio(text, spans, count=lambda text, offset: offset):
    values = (
        {"start": count(text, s), "end": count(text, e), "text": text[s:e], "labels": [label]}
        for s, e, label in spans
    )
    results = [{"from_name": "label", "type": "labels", "value": value} for value in values]
    return {"id": 1, "data": {"text": text}, "annotations": [{"result": results}]}


TOOLS = {
    "doccano": lambda text, spans: {
        "id": 1,
        "text": text,
        "label": [[units(text, s), units(text, e), label] for s, e, label in spans],
    },
    "doccano's relations": lambda text, spans: {
        "text": text,
        "entities": [
            {"id": 1, "label": label, "start_offset": units(text, s), "end_offset": units(text, e)}
            for s, e, label in spans
        ],
    },
    "a script": lambda text, spans: {"text": text, "label": spans},
    "Label Studio": studio,
    "older Label Studio": lambda text, spans: studio(text, spans, units),
    "Prodigy": lambda text, spans: (
        {"text": text, "tokens": [{"text": "a", "id": 0}], "answer": "accept", "_input_hash": 1}
        | ({"spans": [{"start": s, "end": e, "label": n} for s, e, n in spans]} if spans else {})
    ),
    "spaCy": lambda text, spans: [text, {"entities": spans}],
}


@pytest.mark.parametrize("tool", TOOLS)
def test_offsets_count_in_the_text_as_it_is(tmp_path, tool):
    rows = [TOOLS[tool](*row) for row in ROWS + ODD]
    assert read(write_jsonl(tmp_path / "a.jsonl", rows)) == ROWS + ODD
    for indent in (None, 2):
        (tmp_path / "a.json").write_text(json.dumps(rows, indent=indent))
        assert read(tmp_path / "a.json") == ROWS + ODD


def test_offsets_in_a_csv_count_its_spaces_and_line_ends(tmp_path):
    with open(tmp_path / "a.csv", "w", newline="") as file:
        cells = ((text, json.dumps(spans) if spans else "") for text, spans in ROWS + ODD)
        csv.writer(file).writerows([("text", "entities"), *cells])
    assert read(tmp_path / "a.csv") == ROWS + ODD


def test_where_no_word_can_tell_the_tool_decides(tmp_path):
    rows = [("😀我在北京工作", [(3, 5, "LOC")])]
    for tool in ("doccano", "doccano's relations", "spaCy", "Prodigy"):
        assert read(write_jsonl(tmp_path / "a.jsonl", [TOOLS[tool](*rows[0])])) == rows


@given(st.text("a😀 \u0308", max_size=12), st.data())
def test_utf16_offsets_are_undone(text, data):
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    mark = span_cells.Mark(units(text, start), units(text, end), "X", None)
    assert span_cells.from_utf16(text, [mark])[0][:2] == (start, end)


def test_rows_that_nobody_has_answered_are_left_out(tmp_path):
    refused = TOOLS["Prodigy"](*ROWS[2]) | {"answer": "ignore"}
    unseen = studio(*ROWS[2]) | {"annotations": []}
    for tool, row in {"Prodigy": refused, "Label Studio": unseen}.items():
        rows = [TOOLS[tool](*ROWS[0]), TOOLS[tool](*ROWS[1]), row]
        assert read(write_jsonl(tmp_path / "a.jsonl", rows)) == ROWS[:2]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([[0, 6, "A"], [3, 11, "B"]], "'In New' .* and 'New York' .* overlap"),
        ([[3, 12, "A"]], "past the end of the text, which has 11"),
        ([[5, 3, "A"]], "has no text"),
        ([[-1, 3, "A"]], "is no span"),
        ([{"start": 3, "end": 6}], "is no span"),
        (
            [{"start": 3, "end": 6, "label": "A", "text": "York"}],
            "'New', but the file quotes 'York'",
        ),
    ],
)
def test_a_wrong_span_is_refused_with_its_line(tmp_path, spans, message):
    rows = [{"text": text, "spans": its} for text, its in [*ROWS[:2], ("In New York", spans)]]
    with pytest.raises(TlmError, match=f"a.jsonl, line 3: .*{message}"):
        read(write_jsonl(tmp_path / "a.jsonl", rows))


def test_a_span_inside_a_word_is_counted_and_spaces_are_trimmed(tmp_path, caplog):
    rows = [{"text": "In New York", "spans": [[2, 7, "LOC"], [7, 10, "loc"], [7, 10, "loc"]]}]
    rows += [{"text": "ภาษาไทย", "spans": [[4, 7, "LOC"]]}]
    assert read(write_jsonl(tmp_path / "a.jsonl", rows))[0][1] == [(3, 6, "LOC"), (7, 10, "LOC")]
    assert "1 of 3 spans start or end inside a word, first 'Yor' on line 1" in caplog.text


def test_a_file_that_also_labels_its_texts_is_read_for_those_unless_told(tmp_path):
    rows = [{"text": text, "label": f"c{len(its)}", "spans": its} for text, its in ROWS]
    found = sources.find(str(path := write_jsonl(tmp_path / "a.jsonl", rows)))
    assert labelling.read({"train": found}, TaskOptions()).kind.kind == "classification"
    assert read(path, kind="spans") == ROWS


def test_limits(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "a b", "spans": []}])
    with pytest.raises(TlmError, match="has 0 types of entity"):
        read(path, kind="spans")
    write_jsonl(path, [{"text": "a " * 500_001, "spans": [[0, 1, "X"]]}])
    with pytest.raises(TlmError, match=r"line 1: .*at most 1,000,000"):
        read(path)


def test_a_character_a_line_gives_the_text_as_it_is_written(tmp_path):
    (path := tmp_path / "a.txt").write_text(
        "在\tO\nN\tB-ORG\nB\tI-ORG\nA\tI-ORG\n\n서\tLOC-B\n울\tLOC-I\n에\tO\n \tO\n산\tO\n"
    )
    assert read(path) == [("在NBA", [(1, 4, "ORG")]), ("서울에 산", [(0, 2, "LOC")])]


def test_offsets_count_in_the_text_and_tags_in_the_words_beside_it(tmp_path):
    both = {"text": "Hi,  Eve!", "tokens": ["Hi", ",", "Eve", "!"]}
    cells = [[5, 8, "PER"]], [{"span": [5, 8], "type": "PER"}], ["O", "O", "B-PER", "O"]
    found = read(write_jsonl(tmp_path / "a.jsonl", [both | {"label": cell} for cell in cells]))
    assert [text[start:end] for text, ((start, end, _),) in found] == ["Eve"] * 3


@pytest.mark.parametrize("header", ["sentence_id,words,labels", "Sentence #,Word,Tag"])
def test_a_table_with_a_row_for_each_word_is_refused(tmp_path, header):
    rows = "".join(
        f"Sentence: {n},New,B-LOC\nSentence: {n},York,I-LOC\nSentence: {n},is,O\n" for n in range(9)
    )
    (path := tmp_path / "a.csv").write_text(f"{header}\n{rows}")
    with pytest.raises(TlmError, match="save the words as CoNLL"):
        read(path)


def test_the_other_splits_are_read_as_train_is(tmp_path):
    (tmp_path / "eng.train").write_text("Ada B-PER O\nBo B-PER B-LOC\nran O O\nfar O O\n")
    (tmp_path / "eng.testa").write_text("Cy B-PER B-LOC\nOz O B-LOC\nsat O O\n")
    (tmp_path / "eng.testb").write_text("Di\nsat\n\nEd\n")
    splits = reading.read_task(str(tmp_path), TaskOptions()).splits
    assert [span.label for span in splits["dev"][0].label] == ["PER"]
    assert [example.text for example in splits["test"]] == ["Di sat", "Ed"]


def test_the_apostrophe_that_guards_a_spreadsheet_is_not_counted(tmp_path):
    cells = ({"start": start, "end": start + 3, "label": "PER", "text": "Ada"} for start in (1, 2))
    rows = [{"text": "'@Ada", "spans": [cell]} for cell in cells]
    wanted = [("@Ada", [(1, 4, "PER")]), ("'@Ada", [(2, 5, "PER")])]
    assert read(write_jsonl(tmp_path / "a.jsonl", rows)) == wanted
