import collections
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tlm_jax
from tests import support
from tests.support import TOPICS, contents, write_task
from tlm_jax import TlmError
from tlm_jax.jobs import preparation
from tlm_jax.records.store import Records
from tlm_jax.select.index import Index
from tlm_jax.select.vectors import counting, learning

KEYS = {"vectors.size": 16, "vocabulary.size": 400}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TLM_CACHE", str(tmp_path / "cache"))


@given(st.lists(st.integers(0, 5), max_size=40), st.booleans(), st.integers(1, 3))
def test_counts_are_those_of_a_plain_loop_on_any_number_of_threads(tokens, ordered, threads):
    frequencies = np.array([0, 9, 8, 7, 6, 5])  # piece 0 is padding, and 1 to 3 are the contexts
    view = counting.View((-2, -1, 1, 2), ordered, 3, 1.0, 1.0)
    padded = [0, 0, *tokens, 0, 0]
    wanted = collections.Counter()
    for place, piece in enumerate(padded):
        for block, offset in enumerate(view.offsets if piece else ()):
            if 1 <= (context := padded[place + offset]) <= 3:
                column = context - 1 + (3 * block if ordered else 0)
                wanted[piece - 1, column] += 1 if ordered else 3 - abs(offset)
    chunks = [np.array(padded, np.uint16)]
    counts = counting.count(chunks, frequencies, np.arange(1, 6), view, threads)
    assert {at: n for at, n in np.ndenumerate(counts) if n} == wanted


def test_pmi_is_that_of_a_worked_case():
    # The contexts' totals of 16, 1 and 1 are smoothed to 8, 1 and 1.
    counts = np.array([[2, 1, 1], [14, 0, 0], [0, 0, 0]], np.uint32)
    wanted = [[0, 0.5**0.5, 0.5**0.5], [1, 0, 0], [0, 0, 0]]
    np.testing.assert_allclose(counting.positive_pmi(counts, counts.sum(0), 2), wanted, atol=1e-6)


def test_a_very_common_piece_is_sampled_evenly_wherever_it_stands():
    view = counting.View((-1, 1), False, 3, 1.0, 1.0)
    chunks = [np.zeros(4, np.uint16), *[np.array([0, 1, 2, 0], np.uint16)] * 6]
    counts = counting.count(chunks, np.array([0, 25_000, 6]), np.array([1, 2]), view, 1)
    assert counts.tolist() == [[0, 2], [6, 0]]


def test_a_small_text_gets_a_small_vocabulary_that_covers_new_words():
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnop", k=7)) for _ in range(9000)]
    texts = [*words[:8000], *(f"{word}." for word in words[:8000])]  # a word needs two
    corpus = learning.corpus_of(lambda: iter(texts), ["words"])
    tokens, vectors = learning.for_corpus(corpus, 65536, 8, 1)
    new = np.concatenate([ids[1:-1] for ids in tokens.encode(words[8000:])])
    assert tokens.size == 4096 and np.mean(vectors.shares[new] == 0) < 0.02


def test_the_demos_corpus_is_not_read_for_another_task_that_selects_nothing(task, tmp_path):
    options = support.settings("demo", KEYS | {"task.path": task, "selection.method": "none"})
    folders = preparation.DataFolders.below(str(tmp_path))
    records = Records(preparation.records_for(options, preparation.read_tasks(options), folders))
    assert records.vector_size == 16 and not (tmp_path / "index").exists()


def test_a_row_in_a_later_block_gets_the_vector_that_it_would_in_the_first():
    counts = np.random.default_rng(0).poisson(1, (40, 12)).astype(np.uint32)
    vectors = counting.reduce(iter([counts.copy(), counts[:5].copy()]), 16, 2)
    np.testing.assert_allclose(vectors[40:], vectors[:5], atol=1e-5)
    assert (vectors[:5] @ vectors[5:10].T < 0.9).all()


def test_spelling_moves_a_rare_piece_to_its_like_and_leaves_a_common_one():
    pieces = ["charming", "tedious", "charmingly", "tediously"]
    counts = np.array([10_000, 10_000, 2, 10_000])
    vectors = counting.smoothed(np.eye(4, dtype=np.float32), pieces, counts)
    assert vectors[2, 0] > 0.4 and vectors[2, 1] < 0.1
    assert vectors[3, 3] > 0.999


def written(task, out, **keys):
    tlm_jax.write_records(task, support.config(KEYS | keys), out)
    return Records(out)


@pytest.mark.parametrize("has_corpus", [True, False])
def test_a_words_nearest_is_of_its_own_topic(index, task, tmp_path, has_corpus):
    records = written(task, tmp_path / "out", index=index if has_corpus else "")
    words = [word for its_words in TOPICS.values() for word in its_words]
    vectors = records.read_vectors().vectors.astype(float)
    chosen = vectors[[records.vocabulary.tokenizer.token_to_id(word) for word in words]]
    nearest = (chosen @ chosen.T - 9 * np.eye(len(words))).argmax(1)
    assert list(nearest // 6) == list(np.arange(len(words)) // 6)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=2e-3)


@pytest.mark.parametrize("has_corpus", [True, False])
def test_dev_and_test_play_no_part(index, task, tmp_path, monkeypatch, has_corpus):
    keys = {"index": index if has_corpus else ""}
    written(task, tmp_path / "a", **keys)
    other = write_task(tmp_path / "topics")
    for split in ("dev", "test"):
        support.write_jsonl(other / f"{split}.jsonl", [{"text": "Ωμέγα ship", "label": "sea"}])
    monkeypatch.setenv("TLM_CACHE", str(tmp_path / "another"))
    written(other, tmp_path / "b", **keys)
    for name in ("vectors.npz", "tokenizer.json"):
        assert contents(tmp_path / "a")[name] == contents(tmp_path / "b")[name]


def test_another_task_reuses_those_of_a_whole_corpus_and_adds_its_characters(
    index, task, tmp_path, caplog
):
    keys = {"index": index, "vectors.selected_mb": 0}
    first = written(task, tmp_path / "a", **keys)
    greek = write_task(tmp_path / "greek", lambda row: row | {"text": f"Ωμέγα {row['text']}"})
    second = written(greek, tmp_path / "b", **keys)
    assert caplog.text.count("Counting neighbours") == caplog.text.count("Reusing this") == 1
    assert second.vocabulary.unknown not in second.vocabulary.encode(["ωμέγα"])[0]
    vectors = second.read_vectors().vectors
    assert len(vectors) == second.vocabulary.size > first.vocabulary.size
    np.testing.assert_array_equal(vectors[: first.vocabulary.size], first.read_vectors().vectors)


def test_a_large_corpus_is_sampled_evenly(index):
    opened = Index(index)
    sample = opened.texts_at(opened.sample(opened.counts["text_bytes"] // 3 + 1))
    assert [text for array in sample for text in array.to_pylist()] == list(opened.texts())[::3]


@pytest.mark.parametrize("name", ["manifest.json", "tokenizer.json", "vectors.npz"])
def test_a_damaged_cache_heals(index, task, tmp_path, monkeypatch, caplog, name):
    monkeypatch.setenv("TLM_CACHE", str(tmp_path / "own"))
    written(task, tmp_path / "a", index=index)
    support.flip(next(tmp_path.glob(f"own/vectors/*/{name}")))
    for out in "bc":
        written(task, tmp_path / out, index=index)
        assert contents(tmp_path / out) == contents(tmp_path / "a")
    assert caplog.text.count("are damaged, and are counted again") == 1


def test_damaged_or_missing_vectors_are_named(task, records, tmp_path):
    opened = written(task, tmp_path / "out")
    (tmp_path / "out/vectors.npz").write_bytes(b"")
    with pytest.raises(TlmError, match=r"vectors\.npz is damaged"):
        opened.verify()
    with pytest.raises(TlmError, match=r"vectors\.size is 16, but the records .* have none"):
        support.train(tmp_path / "run", KEYS | {"records": records})
