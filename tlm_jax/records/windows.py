"""Splits long texts into windows that each fit a row, so that a model reads the whole text."""

import numpy as np

from tlm_jax.records import ragged
from tlm_jax.records.ragged import Ragged
from tlm_jax.records.store import Examples, Record

_LIMIT = 8192
MOST = 32  # of one text. Those of a longer text are spread evenly over it.


def limit_for(length: int) -> int:
    """Returns how many tokens of a text any member reads, beside a network with rows so long."""
    return max(_LIMIT, length)


class Windows:
    """Gives each window as an example, with its text's [CLS], [SEP] and label.

    Attributes:
        owners: for each window, the number of its text.
    """

    def __init__(self, texts: Examples, length: int, limit: int | None = None) -> None:
        room = length - 2
        words = texts.lengths.astype(np.int64).clip(2, limit) - 2
        counts = np.clip(-(-words // room), 1, MOST)
        sizes = np.minimum(room, -(-words // counts))
        self._texts = texts
        self._counts = counts
        self.owners = np.arange(len(counts)).repeat(counts)
        self.lengths = sizes[self.owners] + 2
        slack = (words - sizes)[self.owners]
        self._skipped = slack * ragged.places(counts) // np.maximum(1, counts - 1)[self.owners]

    def __getitem__(self, number: int) -> Record:
        tokens, _ = self.read(np.array([number]), labelled=False)
        return self._texts[self.owners[number]]._replace(tokens=tokens.values.tolist())

    def read(self, numbers: np.ndarray, *, labelled: bool) -> tuple[Ragged, Ragged | None]:
        texts, labels = self._texts.read(self.owners[numbers], labelled=labelled)
        starts = texts.starts
        # One token is taken on either side, and gives its place to [CLS] or [SEP].
        cut = ragged.gather(texts.values, starts + self._skipped[numbers], self.lengths[numbers])
        cut.values[cut.starts] = texts.values[starts]
        cut.values[cut.starts + cut.lengths - 1] = texts.values[starts + texts.lengths - 1]
        return cut, labels

    def means(self, outputs_WC: np.ndarray) -> np.ndarray:
        """Returns, for each text, the mean of its windows' outputs."""
        totals_NC = np.add.reduceat(outputs_WC, self._counts.cumsum() - self._counts)
        return totals_NC / self._counts[:, None].astype(outputs_WC.dtype)
