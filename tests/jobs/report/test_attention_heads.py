import numpy as np

from tlm_jax.jobs.report import attention_heads
from tlm_jax.model import loading


def test_heads_are_counted_by_the_papers_definitions():
    peaks = [
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 9],  # exactly 90% on the next token
        [0, 1, 2, 3, 4, 5, 6, 7, 8, 9],  # each on itself
        [9, 9, 9, 9, 9, 9, 9, 9, 9, 4],  # exactly 90% on a marker
        [0, 0, 0, 0, 0, 9, 9, 9, 9, 9],
    ]
    is_marker = np.isin(np.arange(10), [0, 9])
    shares = attention_heads.Shares(
        *attention_heads.count_rows(np.eye(10)[[peaks]], is_marker) / 10
    )
    assert shares.positional.tolist() == [[True, False, False, False]]
    assert shares.vertical.tolist() == [[False, False, False, True]]
    assert "1 are positional (P) and 1 vertical" in attention_heads.as_text(shares)


def test_batching_and_padding_change_no_count(run):
    model = loading.open_network(run)
    inspector, texts = (
        attention_heads.Inspector(model, model.network.weights()),
        ["ship.", "the old moon was near."],
    )
    counts, rows = 0, 0
    for tokens, maps in map(inspector.maps, texts):
        np.testing.assert_allclose(maps.sum(-1), 1, atol=1e-5)
        counts += attention_heads.count_rows(maps, np.isin(tokens, ["[CLS]", "[SEP]", "."]))
        rows += len(tokens)
    np.testing.assert_equal(np.stack(inspector.shares(texts)), counts / rows)
