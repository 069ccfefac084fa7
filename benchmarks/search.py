"""Exact top-K search beside bm25s, tantivy and rank_bm25: the same passages, queries and threads.

Our time includes analysing the queries and gathering their statistics. Repeated queries are
searched each time, although `select_data` would search them once.
"""

import argparse
import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import timing
from tlm_jax.config import schema
from tlm_jax.read.tasks import reading
from tlm_jax.select import search
from tlm_jax.select.index import Index
from tlm_jax.select.reference import Reference

# Takes queries and K, and returns a function that searches. That returns the hits' scores.
Engine = Callable[[Sequence[str], int], Callable[[], np.ndarray]]


def bm25s_engine(index: Index, threads: int) -> Engine:
    import bm25s

    hashes, starts = index.analyser.hashes(list(index.texts()))
    terms, numbers = np.unique(hashes, return_inverse=True)
    names = [str(term) for term in terms.tolist()]
    passages = [numbers[start:end].tolist() for start, end in itertools.pairwise(starts)]
    engine = bm25s.BM25(method="lucene", k1=1.2, b=0.75, backend="numba")
    engine.index((passages, {name: i for i, name in enumerate(names)}), show_progress=False)

    def prepare(texts: Sequence[str], k: int) -> Callable[[], np.ndarray]:
        queries = [list(map(str, index.analyser.hashes([text])[0].tolist())) for text in texts]
        return lambda: engine.retrieve(queries, k=k, n_threads=threads, show_progress=False).scores

    return prepare


def tantivy_engine(index: Index, threads: int) -> Engine:
    import tantivy

    fields = tantivy.SchemaBuilder().add_text_field("text", index_option="freq").build()
    engine = tantivy.Index(fields)
    writer = engine.writer(1_000_000_000, threads)
    for text in index.texts():
        writer.add_document(tantivy.Document(text=text))
    writer.commit()
    writer.wait_merging_threads()
    engine.reload()
    searcher = engine.searcher()

    def scores(query: object, k: int) -> np.ndarray:
        found = [score / 2.2 for score, _ in searcher.search(query, k, count=False).hits]  # k1 + 1
        return np.pad(found, (0, k - len(found)))

    def any_of(words: list[str]) -> object:
        terms = (tantivy.Query.term_query(fields, "text", word, "freq") for word in words)
        return tantivy.Query.boolean_query([(tantivy.Occur.Should, term) for term in terms])

    def prepare(texts: Sequence[str], k: int) -> Callable[[], np.ndarray]:
        queries = [any_of(index.analyser.words(t)) for t in texts]
        pool = ThreadPoolExecutor(threads)
        return lambda: np.array(list(pool.map(functools.partial(scores, k=k), queries)))

    return prepare


def rank_bm25_engine(index: Index, threads: int) -> Engine:
    engine = Reference(index, 2**40)
    return lambda texts, k: lambda: search.scores_of(engine.top_k(texts, k))


# Each peer, our scoring that matches it, and the largest mean relative difference that counts as
# agreement. tantivy stores a passage's length in one byte, so its scores are near and not equal.
PEERS = {
    "bm25s": (bm25s_engine, "lucene", 1e-5),
    "tantivy": (tantivy_engine, "lucene", 0.03),
    "rank_bm25": (rank_bm25_engine, "okapi", 1e-5),
}


def compare(index: Index, peer: str, engine: Engine, case: str, flags: argparse.Namespace) -> None:
    path, k_text, *limit = case.split(",")
    task = reading.read_task(path, schema.TaskOptions())
    k = int(k_text)
    texts = [example.text for example in task.splits["train"]][: int(limit[0]) if limit else None]
    _, scoring, tolerance = PEERS[peer]
    engine(texts[:2], k)()  # both compile on first use
    search.top_k(index, texts[:2], k, flags.threads, scoring)
    theirs = engine(texts, k)
    found: dict[str, np.ndarray] = {}
    contenders = {
        "ours": lambda: found.update(ours=search.top_k(index, texts, k, flags.threads, scoring)),
        peer: lambda: found.update(theirs=theirs()),
    }
    seconds = timing.take_turns(contenders, flags.rounds)
    ours = search.scores_of(found["ours"])
    difference = np.abs(ours - found["theirs"]).sum() / ours.sum()
    speeds = (f"{len(texts) / seconds[name]:,.1f}" for name in contenders)
    ratio = f"{seconds[peer] / seconds['ours']:,.1f}×"
    timing.print_row([task.name, len(texts), k, peer, *speeds, ratio, f"{difference:.0e}"])
    if not difference <= tolerance:
        raise SystemExit(f"The scores of {peer} differ from ours.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--index", required=True)
    parser.add_argument("--cases", nargs="+", required=True, metavar="TASK,K[,QUERIES]")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["bm25s", "tantivy"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1)
    flags = parser.parse_args()
    index = Index(flags.index)
    print(f"{index.passages:,} passages, {flags.threads} threads")
    timing.print_header(
        "task", "queries", "K", "peer", "ours, a second", "peer's", "ratio", "scores differ by"
    )
    for peer in flags.peers:
        engine = PEERS[peer][0](index, flags.threads)
        for case in flags.cases:
            compare(index, peer, engine, case, flags)


if __name__ == "__main__":
    main()
