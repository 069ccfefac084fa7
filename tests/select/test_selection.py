import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tlm_jax
from tests.support import (
    command,
    contents,
    examples,
    read_jsonl,
    selected_rows,
    write_jsonl,
    write_task,
)
from tlm_jax import TlmError
from tlm_jax.select import query_batches, search, union
from tlm_jax.select import selection as selecting
from tlm_jax.select.index import Index
from tlm_jax.store.runners import Resources


def test_a_selection_is_the_union_of_each_training_texts_top_k(corpus, index, task, selection):
    opened, best = Index(index), {}
    for keys in search.top_k(
        opened, [row["text"] for row in read_jsonl(task / "train.jsonl")], 5, 1
    ):
        for rank, (number, score) in enumerate(
            zip(search.passages_of(keys), search.scores_of(keys), strict=True)
        ):
            best[number] = min(best.get(number, (9, 0)), (rank, -score))
    rows = selected_rows(selection)
    wanted = [(opened.text(number), rank, -score) for number, (rank, score) in sorted(best.items())]
    assert [(row["text"], row["rank"], row["score"]) for row in rows] == wanted
    assert all(
        read_jsonl(corpus / row["source"])[row["row"]]["text"] == row["text"] for row in rows[::20]
    )


def test_shards_and_memory_do_not_change_it(corpus, task, selection, tmp_path, monkeypatch):
    tlm_jax.build_index(corpus, tmp_path / "index", shard_mb=0.01)
    monkeypatch.setattr(Resources, "spare_bytes", 12_000)
    monkeypatch.setattr(query_batches, "_WINDOW_PASSAGES", 250)
    tlm_jax.select_data(tmp_path / "index", task, tmp_path / "out", top_k=5)
    assert selected_rows(tmp_path / "out") == selected_rows(selection)


def test_an_interrupted_search_continues_from_its_shards(
    corpus, task, selection, tmp_path, monkeypatch
):
    tlm_jax.build_index(corpus, index := tmp_path / "index", shard_mb=0.01)
    scan, scanned = search.Search.scan, []

    def scan_or_stop(self, shard):
        scanned.append(shard)
        if scanned == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        scan(self, shard)

    monkeypatch.setattr(query_batches, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(search.Search, "scan", scan_or_stop)
    with pytest.raises(KeyboardInterrupt):
        tlm_jax.select_data(index, task, tmp_path / "out", top_k=5)
    tlm_jax.select_data(index, task, tmp_path / "out", top_k=5)
    assert scanned[4:] == list(range(3, len(Index(index).shards)))
    assert selected_rows(tmp_path / "out") == selected_rows(selection)


def test_a_smaller_k_equals_a_new_search(index, task, selection, tmp_path):
    narrowed = selecting.narrow(selection, 2, tmp_path / "narrow")
    tlm_jax.select_data(index, task, tmp_path / "new", top_k=2)
    assert selected_rows(tmp_path / "narrow") == selected_rows(tmp_path / "new")
    assert narrowed.fingerprint in (tmp_path / "new" / "manifest.json").read_text()
    with pytest.raises(TlmError, match="holds only the top 5"):
        selecting.narrow(selection, 6, tmp_path / "wide")


@pytest.mark.parametrize(("overlap_words", "leaks"), [(12, 1), (0, 0)])
def test_duplicates_and_leaks_are_left_out_and_counted(tmp_path, overlap_words, leaks):
    words = [f"word{i}" for i in range(14)]
    task = write_task(tmp_path / "task")
    write_jsonl(task / "train.jsonl", [*examples(30, 0), {"text": "ζζζ", "label": "sea"}])
    write_jsonl(task / "test.jsonl", [{"text": " ".join(words), "label": "sea"}])
    eleven, twelve = f"ship {' '.join(words[:11])}", f"ship {', '.join(words[2:]).upper()}"
    (tmp_path / "corpus.txt").write_text(
        "\n".join(["a ship", eleven, "a ship", twelve, "unrelated"])
    )
    tlm_jax.build_index(tmp_path / "corpus.txt", tmp_path / "index")
    counts = tlm_jax.select_data(
        tmp_path / "index", task, tmp_path / "out", overlap_words=overlap_words
    )
    assert [row["row"] for row in selected_rows(tmp_path / "out")] == [0, 1, 3][: 3 - leaks]
    assert (counts["duplicates"], counts["leaks"]) == (1, leaks)
    hit = sum(
        bool({"a", "ship"} & set(row["text"].lower()[:-1].split())) for row in examples(30, 0)
    )
    assert counts["queries_with_no_hit"] == 31 - hit


@pytest.mark.parametrize(
    ("passages", "queries"),
    [
        (["วันนี้ฝนตกหนักทั้งวัน", "แมวของฉันชอบกินปลา"], ["พรุ่งนี้ฝนจะตก", "แมวกินอะไร"]),
        (["ມື້ນີ້ຝົນຕົກໜັກ", "ແມວມັກກິນປາ"], ["ຝົນຈະຕົກ", "ແມວນອນ"]),
        (["ថ្ងៃនេះភ្លៀងខ្លាំង", "ឆ្មាចូលចិត្តត្រី"], ["ស្អែកមានភ្លៀង", "ឆ្មាដេក"]),
        (["ဒီနေ့မိုးရွာတယ်", "ကြောင်ကငါးကြိုက်"], ["မနက်ဖြန်မိုးရွာ", "ကြောင်အိပ်"]),
        (["all day ☔🌧️", "mine 🐈👍🏿"], ["🌧😢", "👍🏻😺"]),
        (["نَزَلَ المَطَرُ أَمْسِ", "القطة تحب السمك"], ["المطر امس", "القِطَّةُ نَائِمَةٌ"]),
    ],
    ids=["thai", "lao", "khmer", "burmese", "emoji", "arabic"],
)
def test_each_query_finds_its_own_passage_in_any_script(tmp_path, passages, queries):
    corpus = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in ["other", *passages]])
    tlm_jax.build_index(corpus, tmp_path / "index")
    best = search.top_k(Index(tmp_path / "index"), queries, 1, 1)[:, 0]
    assert search.passages_of(best).tolist() == [1, 2]


def test_a_random_control_has_the_same_size_at_every_k(index, task, selection, tmp_path):
    def draw(name, seed):
        tlm_jax.select_data(index, task, tmp_path / name, top_k=5, method="random", seed=seed)
        return selected_rows(tmp_path / name)

    def ranks(rows):
        return collections.Counter(row["rank"] for row in rows)

    control, chosen = draw("a", 0), selected_rows(selection)
    assert ranks(control) == ranks(chosen)
    shared = {row["text"] for row in control} & {row["text"] for row in chosen}
    assert len(shared) == pytest.approx(len(chosen) ** 2 / 600, rel=0.25)
    assert control == draw("b", 0) != draw("c", 1)


@given(st.integers(1, 3000), st.integers(0, 99))
def test_the_random_order_is_a_permutation(count, seed):
    assert sorted(np.concatenate(list(union.random_order(count, seed, 500)))) == list(range(count))


def test_the_reference_engine_selects_what_okapi_scoring_does(index, task, tmp_path):
    tlm_jax.select_data(index, task, tmp_path / "ours", top_k=3, scoring="okapi")
    tlm_jax.select_data(index, task, tmp_path / "theirs", top_k=3, engine="rank_bm25")
    ours, theirs = (
        [(r["text"], r["rank"]) for r in selected_rows(tmp_path / n)] for n in ("ours", "theirs")
    )
    assert ours == theirs


def test_rake_queries_drop_stop_words(tmp_path):
    task = write_task(tmp_path / "task", lambda row: row | {"text": f"The {row['text']}"})
    (tmp_path / "corpus.txt").write_text("the\nship\n")
    tlm_jax.build_index(tmp_path / "corpus.txt", tmp_path / "index")
    for queries, found in (("text", ["the", "ship"]), ("rake", ["ship"])):
        tlm_jax.select_data(tmp_path / "index", task, tmp_path / queries, queries=queries)
        assert [row["text"] for row in selected_rows(tmp_path / queries)] == found


def test_labels_play_no_part_and_other_inputs_are_refused(index, selection, tmp_path):
    relabelled = write_task(tmp_path / "task", lambda row: row | {"label": len(row["text"]) % 2})
    tlm_jax.select_data(index, relabelled, tmp_path / "out", top_k=5)
    assert contents(tmp_path / "out") == contents(selection)
    with pytest.raises(TlmError, match="top_k was 5, and is now 6"):
        tlm_jax.select_data(index, relabelled, tmp_path / "out", top_k=6)


def test_narrowing_refuses_the_flags_of_a_search(selection, tmp_path):
    flags = "--selection", selection, "--top_k", 1, "--out", tmp_path, "--method", "random"
    assert "only --selection" in command("select_data", *flags, status=2)[1]


def test_a_search_that_finds_nothing_leaves_its_folder_free(index, task, tmp_path):
    rows = [{"text": "?" * i, "label": i % 2} for i in range(1, 30)]
    with pytest.raises(TlmError, match="Nothing was selected"):
        tlm_jax.select_data(index, write_jsonl(tmp_path / "a.jsonl", rows), tmp_path / "out")
    assert tlm_jax.select_data(index, task, tmp_path / "out", top_k=1)["passages"]
