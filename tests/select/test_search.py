import collections
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tlm_jax
from tlm_jax.select import search, search_kernel, shards
from tlm_jax.select.index import Index
from tlm_jax.select.reference import Reference


def zipf_texts(count, seed):
    rng = np.random.default_rng(seed)
    return [
        " ".join(f"w{n % 3000}" for n in rng.zipf(1.3, rng.integers(1, 25))) for _ in range(count)
    ]


PASSAGES, QUERIES = zipf_texts(5000, 0), [*zipf_texts(40, 1), "nothing matches", "?!"]


def build(folder, **options):
    (folder / "corpus.txt").write_text("\n".join(PASSAGES))
    tlm_jax.build_index(folder / "corpus.txt", folder / "index", **options)
    return Index(folder / "index")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return build(tmp_path_factory.mktemp("whole"))


def lucene_scores(query):
    counts = [collections.Counter(passage.split()) for passage in PASSAGES]
    lengths = np.array([count.total() for count in counts])
    scores = np.zeros(len(PASSAGES))
    for term in query.split():
        tf = np.array([count[term] for count in counts])
        df = np.count_nonzero(tf)
        idf = math.log(1 + (len(PASSAGES) - df + 0.5) / (df + 0.5))
        scores += idf * tf / (tf + 1.2 * (0.25 + 0.75 * lengths / lengths.mean()))
    return scores


@pytest.mark.parametrize("k", [1, 30, 6000])
def test_hits_are_those_of_the_formula(whole, k):
    for query, keys in zip(QUERIES[-12:], search.top_k(whole, QUERIES[-12:], k, 2), strict=True):
        truth, keys = lucene_scores(query), keys[keys > 0]
        assert len(keys) == min(k, np.count_nonzero(truth))  # no padding with passages that miss
        np.testing.assert_allclose(
            search.scores_of(keys), truth[search.passages_of(keys)], rtol=1e-5
        )
        np.testing.assert_allclose(
            search.scores_of(keys), np.sort(truth)[::-1][: len(keys)], rtol=1e-5
        )


def test_ties_go_to_the_earlier_passage(whole):
    twins = [number for number, passage in enumerate(PASSAGES) if passage == "w2"]
    found = search.passages_of(search.top_k(whole, ["w2"], 700, 1)[0]).tolist()
    found = [number for number in found if number in twins]
    assert len(found) > 5 and found == twins[: len(found)]


def test_shards_segments_and_threads_change_no_bit(whole, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SEGMENT_PASSAGES", 300)
    pieces = build(tmp_path, shard_mb=0.05)
    assert len(pieces.shards) > 4 and len(pieces.segments(0)) > 1
    assert (search.top_k(pieces, QUERIES, 50, 3) == search.top_k(whole, QUERIES, 50, 1)).all()


def test_okapi_scores_are_rank_bm25s(whole):
    ours, theirs = (
        search.top_k(whole, QUERIES, 20, 1, "okapi"),
        Reference(whole, 10**9).top_k(QUERIES, 20),
    )
    np.testing.assert_allclose(search.scores_of(ours), search.scores_of(theirs), rtol=1e-5)
    assert (
        search.passages_of(ours) == search.passages_of(theirs)
    ).mean() > 0.99  # rounding splits ties


def test_a_query_is_only_words(whole):
    odd = (
        'Traceback: File "x.py", line 3, in <w7> https://w9.org/?q=(w11 AND -w13)* ' + "w5 " * 2000
    )
    plain = "w7 w9 w11 w13 " + "w5 " * 2000
    first, second = search.top_k(whole, [odd, plain], 10, 1)
    assert first.all() and (first == second).all()


@given(
    st.lists(st.integers(1, 2**64 - 2), min_size=1, max_size=80, unique=True), st.integers(1, 90)
)
def test_the_best_keys_are_kept(keys, k):
    out = np.empty((1, k), np.uint64)
    search_kernel.best_keys(np.array([keys], np.uint64), np.array([len(keys)]), out)
    assert sorted(filter(None, (~out[0]).tolist())) == sorted(keys)[-k:]
