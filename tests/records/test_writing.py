import csv
import json
import shutil

import pytest
from tokenizers import Tokenizer

import tlm_jax
from tests import support
from tests.support import contents, read_jsonl, selected_rows
from tlm_jax import TlmError
from tlm_jax.records import vocabulary, writing
from tlm_jax.records.store import Records


def every(examples):
    return [examples[i] for i in range(len(examples.lengths))]


def test_records_hold_each_text_whole_and_its_label(records, selection, task):
    opened, tokenizer = Records(records), Tokenizer.from_file(str(records / "tokenizer.json"))
    wanted = [tokenizer.encode(row["text"]).ids for row in selected_rows(selection)]
    assert [record.tokens for record in every(opened.external)] == wanted
    assert list(opened.external.lengths) == list(map(len, wanted))
    (stored,) = opened.tasks
    found = [(r.tokens, stored.scheme.labels[r.label[0]]) for r in every(stored.splits["test"])]
    assert found == [
        (tokenizer.encode(r["text"]).ids, r["label"]) for r in read_jsonl(task / "test.jsonl")
    ]


def test_another_process_writes_the_same_bytes_with_a_trained_vocabulary(
    records, selection, task, tmp_path
):
    arguments = "--selection", selection, "--task", task, "--config", "base", "--out", tmp_path
    support.command("write_records", *arguments, *support.flags(), env={"RAYON_NUM_THREADS": "3"})
    assert contents(tmp_path) == contents(records)


def test_training_a_vocabulary_with_many_ties_is_repeatable():
    texts = [" ".join(support.RARE), "東京の猫", "Ünïcode"]
    assert len({vocabulary.train(texts, 110).tokenizer.to_str() for _ in range(8)}) == 1
    trained = vocabulary.train(texts, 110)
    assert trained.size <= 110 and trained.unknown not in trained.encode(["ünïcode 猫 の"])[0]


def test_files_are_cut_and_finished_ones_are_kept(records, selection, task, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "FILE_CHARS", 4000)
    tlm_jax.write_records(task, support.config(), tmp_path, selection=selection)
    files, before = sorted(tmp_path.glob("external/*.tfrecord")), contents(tmp_path)
    assert len(files) > 3 and every(Records(tmp_path).external) == every(Records(records).external)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"counts": {}}))
    support.reseal(tmp_path)
    files[2].with_suffix(".index.npy").unlink()
    written = files[1].stat().st_mtime_ns
    tlm_jax.write_records(task, support.config(), tmp_path, selection=selection)
    assert contents(tmp_path) == before and files[1].stat().st_mtime_ns == written


def test_the_authors_csv_is_a_selection(task, tmp_path):
    with open(tmp_path / "small_external.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [("text", "id", "rank"), ("a ship,\nafloat", 0, 0), ("soup", 1, 7)]
        )
    for top_k, count in ((None, 2), (7, 1)):
        counts = tlm_jax.write_records(
            task,
            support.config(),
            tmp_path / str(top_k),
            selection=tmp_path / "small_external.csv",
            top_k=top_k,
        )
        assert counts["external"]["records"] == count


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-3], "truncated"),
        (lambda data: data[:-9] + b"\xff" + data[-8:], "corrupt"),
    ],
)
def test_damage_is_found_at_the_start_and_when_read(records, tmp_path, damage, message):
    path = next(shutil.copytree(records, tmp_path / "copy").glob("external/*.tfrecord"))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(TlmError, match=f"{path.name} is {message}"):
        Records(tmp_path / "copy").verify()
    with pytest.raises(TlmError, match=rf"{path.name}: record \d+ is {message}"):
        every(Records(tmp_path / "copy").external)


def test_a_swapped_tokenizer_is_found(records, tmp_path):
    vocabulary.train(["other words"], 64).save(str(shutil.copytree(records, tmp_path / "copy")))
    with pytest.raises(TlmError, match=r"tokenizer\.json is damaged"):
        Records(tmp_path / "copy")
