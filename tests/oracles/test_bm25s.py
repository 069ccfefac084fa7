import bm25s
import numpy as np

from tests.support import read_jsonl
from tlm_jax.select import search
from tlm_jax.select.index import Index


def test_scores_equal_bm25s(index, task):
    opened = Index(index)
    queries = [row["text"] for row in read_jsonl(task / "train.jsonl")]

    def words(texts):
        return bm25s.tokenize(
            texts, token_pattern=r"\w+", stopwords=None, return_ids=False, show_progress=False
        )

    oracle = bm25s.BM25(method="lucene", k1=1.2, b=0.75)
    oracle.index(words(list(opened.texts())), show_progress=False)
    for query, keys in zip(words(queries), search.top_k(opened, queries, 50, 2), strict=True):
        scores = oracle.get_scores(query)
        np.testing.assert_allclose(
            search.scores_of(keys), scores[search.passages_of(keys)], rtol=1e-5
        )
        np.testing.assert_allclose(search.scores_of(keys), np.sort(scores)[:-51:-1], rtol=1e-5)
