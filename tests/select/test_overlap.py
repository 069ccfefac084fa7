"""The guard against dev and test texts, compared with a plain search of what gets past it."""

import csv
import random
import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tlm_jax
from tests import support
from tests.support import examples, selected_rows, write_jsonl, write_task
from tlm_jax import TlmError
from tlm_jax.jobs import preparation
from tlm_jax.read.tasks import checks
from tlm_jax.records import vocabulary
from tlm_jax.records.store import Records
from tlm_jax.records.word_cache import WordCache
from tlm_jax.select import overlap
from tlm_jax.select.analyser import Analyser
from tlm_jax.select.index import Index
from tlm_jax.select.vectors import learning

WHOLE = {"vectors.selected_mb": 0}
KEYS = {"vectors.size": 8, "vocabulary.size": 400}
FILLER = "a ship came in late that day and nobody on the quay had much to say about it"
THAI = "เมื่อวานนี้ฉันไปตลาดกับแม่แล้วซื้อผลไม้หลายอย่างกลับมาให้น้องที่บ้าน"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TLM_CACHE", str(tmp_path / "cache"))


def leaks(held_out, passages, words=12, sample=()):
    guard = overlap.Overlap(Analyser.current(), held_out, words, lambda: sample)
    return guard.leaks_among(passages).tolist()


@pytest.mark.parametrize(
    ("text", "copy", "other"),
    [
        ("my card was declined", "Re: MY CARD -- was declined!", "my card was not declined"),
        ("my card was declined", f"{FILLER} my card was declined {FILLER}", "my card is"),
        ("Re: my card was declined -- Ann", "My card was declined.", "card was"),
        ("it does n't open", f"{FILLER}: it doesn’t open", "it does open"),
        ("I can't e-mail", f"{FILLER} i cant email", "hi cant email"),
        ("so bad", f"{FILLER}, so bad", "also badly"),
        ("thanks", "Thanks!\n--\nAnn Lee, Harbour Office", f"{FILLER}, thanks"),
        ("full width 12", "Re: ｆｕｌｌ ｗｉｄｔｈ １２", "full width 123"),
        ("café fermé", unicodedata.normalize("NFD", "Re: Café fermé"), "café ouvert"),
        ("???", "?!", "what?"),
        ("x" * 300 + " y", f"{FILLER} {'x' * 300} y", "x" * 299 + "z y"),
        ("我的卡被拒了", "他说：我的卡，被拒了。怎么办", "我的卡没有被拒了"),
        ("ฉันไปตลาด", THAI, "ฉันไม่ไปตลาด"),
        (THAI, f"เขาเล่าว่า{THAI}", "เมื่อวานนี้ฉันไปตลาดกับแม่แล้วฝนก็ตก"),
        ("👍🔥", "Re: 👍🏿 🔥", "🔥👍"),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_a_copy_leaks_and_a_text_that_is_only_like_it_does_not(text, copy, other):
    assert leaks([text, "another text"], [FILLER, copy, FILLER, other]) == [1]


SENTENCES = st.lists(st.sampled_from(["a", "b", "ab", "ba", "é", "中"]), min_size=1, max_size=9)


@given(st.lists(SENTENCES, max_size=3), st.lists(SENTENCES, max_size=8), st.integers(2, 7))
def test_it_finds_what_a_plain_search_does_however_the_passages_are_batched(
    held_out, passages, words
):
    held_out = [text for text in held_out if len(text) > 1]
    phrases = set()
    parts = set()
    for text in held_out:
        for start in range(len(text)):
            for end in range(start + 1, len(text) + 1):
                if end - start == min(words, len(text)):
                    phrases.add("".join(text[start:end]))
                if len(text) / 2 <= end - start < words:
                    parts.add("".join(text[start:end]))
    terms = [term for passage in passages for term in passage]
    owners = [number for number, passage in enumerate(passages) for _ in passage]
    wanted = {number for number, passage in enumerate(passages) if "".join(passage) in parts}
    for start in range(len(terms)):
        for end in range(start + 1, len(terms) + 1):
            if "".join(terms[start:end]) in phrases:
                wanted.update(owners[start:end])
    held_out, passages = ([" ".join(text) for text in texts] for texts in (held_out, passages))
    for size in (1, 1000):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(overlap, "_BYTES_AT_ONCE", size)
            assert leaks(held_out, passages, words) == sorted(wanted)


@pytest.mark.parametrize("text", ["thanks", "so bad", "what is it", "thank you for your help"])
@pytest.mark.parametrize("rest", [FILLER, "the parcel came today at noon"])
@pytest.mark.parametrize("size", [10, 200])
def test_everyday_words_remove_their_copies_and_not_the_corpus(text, rest, size):
    passages = [text.upper(), f"Re: {text}", *(f"{n}: {rest}. {text}." for n in range(size))]
    assert leaks([text], passages, sample=passages) == [0, 1]


def test_a_text_of_six_words_leaks_however_often_it_is_quoted():
    text = "my card was declined in Lisbon"
    passages = [f"{n} {FILLER} {text}" for n in range(40)]
    assert leaks([text], passages, sample=passages) == list(range(40))


@pytest.mark.parametrize("shard_mb", [0.0001, 1])
@pytest.mark.parametrize("max_words", [2, 5, 100])
def test_a_passage_leaks_with_neighbours_that_were_not_asked_about(tmp_path, shard_mb, max_words):
    text = "k1 k2 k3 k4 k5 k6 k7 k8"
    rows = [FILLER, f"{FILLER} {text} {FILLER}", FILLER, "wrapped k1 k2 k3", "k4 k5 k6 k7 k8 too"]
    (tmp_path / "a.txt").write_text("\n".join(rows))
    tlm_jax.build_index(tmp_path / "a.txt", tmp_path / "i", max_words=max_words, shard_mb=shard_mb)
    index = Index(tmp_path / "i")
    guard = overlap.for_index(index, [text], 12)
    found = [guard.leaks_in(index, np.array([number]))[0] for number in range(index.passages)]
    assert found == [bool(re.search(r"k\d", passage)) for passage in index.texts()]


def plain(text):
    return " ".join(re.findall(r"\w+", text.lower()))


def held(texts, passages):
    """Returns those of the texts that stand in a passage."""
    everything = f" {' | '.join(map(plain, passages))} "
    return {text for text in texts if f" {plain(text)} " in everything}


def records_for(options, workdir):
    folders = preparation.DataFolders.below(str(workdir))
    return preparation.records_for(options, preparation.read_tasks(options), folders)


def external_texts(path):
    records = Records(path)
    rows = (records.external[number] for number in range(len(records.external.lengths)))
    return [records.vocabulary.tokenizer.decode(row.tokens).replace(" ##", "") for row in rows]


@pytest.fixture
def learnt_from(monkeypatch):
    """The texts that the vectors are counted in, and those that a vocabulary is trained on."""
    seen = {"vectors": [], "vocabulary": []}
    train = vocabulary.train

    class Watched(WordCache):
        def pieces(self, texts):
            seen["vectors"] += texts.to_pylist()
            return super().pieces(texts)

    def watched(texts, size):
        seen["vocabulary"] += texts
        return train(texts, size)

    monkeypatch.setattr(learning, "WordCache", Watched)
    monkeypatch.setattr(vocabulary, "train", watched)
    return seen


@pytest.fixture
def planted(tmp_path):
    """A task, its short dev and test texts, and a corpus that has copies of them."""
    draw = random.Random(0)
    texts = [
        " ".join(["ship", *("".join(draw.choices("aeiorstn", k=5)) for _ in range(1 + n % 10))])
        for n in range(30)
    ]
    task = write_task(tmp_path / "task")
    write_jsonl(task / "dev.jsonl", [{"text": text, "label": "sea"} for text in texts[:15]])
    write_jsonl(task / "test.jsonl", [{"text": text, "label": "sea"} for text in texts[15:]])
    forms = ["{}", "Re: {}", "{}\n-- Ann", f"{FILLER}, {{}}; {FILLER}"]
    copies = [forms[n % 4].format(text.title()) for n, text in enumerate(texts)]
    clean = [row["text"] for row in examples(60, 7)]
    rows = [{"text": text} for text in (*clean[:30], *copies, *clean[30:])]
    return task, texts, write_jsonl(tmp_path / "corpus.jsonl", rows)


@pytest.mark.parametrize("words", [12, 0])
@pytest.mark.parametrize("road", ["corpus", "file", "file and no vectors", "other selection"])
def test_no_road_from_a_corpus_carries_dev_or_test(planted, learnt_from, tmp_path, road, words):
    task, texts, corpus = planted
    keys = KEYS | {"task.path": task, "selection.overlap_words": words, "selection.top_k": 500}
    if road == "corpus":
        keys["corpus.path"] = corpus
    elif road == "other selection":
        tlm_jax.build_index(corpus, tmp_path / "index")
        tlm_jax.select_data(
            tmp_path / "index", write_task(tmp_path / "b"), tmp_path / "s", top_k=500
        )
        keys["selection.path"] = tmp_path / "s"
    else:
        keys |= {"selection.path": corpus, "vectors.size": 8 if road == "file" else 0}
    path = records_for(support.settings("cpu", keys), tmp_path / "run")
    if not keys["vectors.size"]:
        del learnt_from["vectors"]
    for passages in (external_texts(path), *learnt_from.values()):
        assert held(texts, passages) == (set() if words else set(texts))
        assert len(passages) >= 55


def test_a_tasks_own_file_of_pairs_is_a_safe_corpus(learnt_from, tmp_path):
    rows = [(f"ship {n} is late", f"oven {n} is hot", "ab"[n % 2]) for n in range(100)]
    with open(tmp_path / "task.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "text_pair", "label"), *rows])
    corpus = write_jsonl(tmp_path / "c.jsonl", [{"text": text} for r in rows for text in r[:2]])
    keys = KEYS | {"task.path": tmp_path / "task.csv", "corpus.path": corpus}
    options = support.settings("cpu", keys)
    path = records_for(options, tmp_path / "run")
    (task,) = checks.read_and_describe(options.task)
    train = {text for example in task.splits["train"] for text in example[:2]}
    for passages in (external_texts(path), *learnt_from.values()):
        assert held([text for row in rows for text in row[:2]], passages) == train


def test_a_selection_counts_its_leaks_and_is_not_searched_for_them_again(
    planted, tmp_path, monkeypatch
):
    task, texts, corpus = planted
    tlm_jax.build_index(corpus, tmp_path / "index")
    assert tlm_jax.select_data(tmp_path / "index", task, tmp_path / "s", top_k=500)["leaks"] == 30
    assert not held(texts, [row["text"] for row in selected_rows(tmp_path / "s")])
    monkeypatch.delattr(overlap, "Overlap")
    tlm_jax.write_records(task, support.config({}), tmp_path / "out", selection=tmp_path / "s")


def test_records_keep_their_guard_and_refuse_another(planted, tmp_path):
    task, _, corpus = planted

    def write(keys, **flags):
        config = support.config(keys)
        return tlm_jax.write_records(task, config, tmp_path / "out", selection=corpus, **flags)

    assert write({"selection.overlap_words": 0}) == write({})
    with pytest.raises(TlmError, match=r"overlap_words was 0, and is now 12.*--overwrite"):
        write({"selection.overlap_words": 12})
    counts = write({"selection.overlap_words": 12}, overwrite=True)
    assert (counts["leaks"], counts["external"]["records"]) == (30, 60)


def test_tasks_share_cached_vectors_only_if_they_leave_out_the_same(planted, tmp_path, caplog):
    task, _, corpus = planted
    tlm_jax.build_index(corpus, tmp_path / "index")
    others = [write_task(tmp_path / name) for name in "ab"]
    write_jsonl(others[1] / "test.jsonl", [{"text": "not in the corpus", "label": "sea"}])
    counted = []
    for number, its_task in enumerate([others[0], task, others[1], task]):
        config = support.config(KEYS | WHOLE | {"index": tmp_path / "index", "seed": number})
        tlm_jax.write_records(its_task, config, tmp_path / f"out{number}")
        counted.append(caplog.text.count("Counting neighbours"))
    assert counted == [1, 2, 2, 2]


def test_text_that_is_all_dev_or_test_is_refused(planted, tmp_path, caplog):
    task = planted[0]
    tlm_jax.build_index(task / "test.jsonl", tmp_path / "index")
    with pytest.raises(TlmError, match="Every selected passage"):
        tlm_jax.write_records(
            task, support.config({}), tmp_path / "a", selection=task / "dev.jsonl"
        )
    with pytest.raises(TlmError, match="leaves none for the word vectors"):
        config = support.config(KEYS | WHOLE | {"index": tmp_path / "index"})
        tlm_jax.write_records(task, config, tmp_path / "b")
    config = support.config(KEYS | {"index": tmp_path / "index"})
    tlm_jax.write_records(task, config, tmp_path / "d")
    assert "come from the task alone" in caplog.text
    tlm_jax.write_records(task, support.config(KEYS), tmp_path / "c")
