from unittest import mock

import pytest

from tlm_jax.kinds.classification import Classification
from tlm_jax.model.linear import sizing
from tlm_jax.model.scoring.split import Split
from tlm_jax.store import clock

SCHEME = Classification(("a", "b"))


def splits_of(rows, text="one two three"):
    def split(count):
        return Split(SCHEME, [text] * count, [[n % 2] for n in range(count)])

    return {"train": split(rows), "dev": split(1 + rows // 8)}


@pytest.mark.parametrize(
    ("seconds", "wanted"),
    [(5000, (20_000, True, 4)), (400, (20_000, True, 1)), (100, (20_000, False, 1)), (20, None)],
)
def test_the_linear_model_gives_up_tuning_then_characters_then_rows(seconds, wanted):
    now = [0.0]

    def fit(splits, metric, size, tokenizer):
        now[0] += size.rows * len(size.costs) * (5e-3 if size.by_characters else 1e-3)

    with (
        mock.patch.object(sizing, "fit", fit),
        mock.patch.object(clock, "now", lambda: now[0]),
    ):
        _, size = sizing.fit_in_time(splits_of(20_000), "accuracy", lambda: seconds - now[0])
    assert now[0] < seconds
    if wanted:
        assert (size.rows, size.by_characters, len(size.costs)) == wanted
    else:
        assert 600 <= size.rows < 20_000


def test_text_with_no_spaces_keeps_its_runs_of_characters_however_much_there_is():
    with (
        mock.patch("tlm_jax.model.linear.features.MAX_CHARACTERS", 2000),
        mock.patch.object(sizing, "fit"),
    ):
        _, size = sizing.fit_in_time(splits_of(500, "東京" * 10), "accuracy", lambda: 1e9)
    assert size.by_characters and size.rows <= 101


@pytest.mark.parametrize(("most_to_tune", "costs"), [(200, 4), (50, 1)])
def test_tuning_is_given_up_if_it_would_take_the_networks_time(most_to_tune, costs):
    now = [0.0]

    def fit(splits, metric, size, tokenizer):
        now[0] += 1e-3 * size.rows * len(size.costs)  # 80 seconds for all rows and costs

    with mock.patch.object(sizing, "fit", fit), mock.patch.object(clock, "now", lambda: now[0]):
        _, size = sizing.fit_in_time(splits_of(20_000), "accuracy", lambda: 1e4, None, most_to_tune)
    assert (size.rows, len(size.costs)) == (20_000, costs)
