"""Splits long texts into windows that each fit a row, so that a model reads the whole text."""

import numpy as np

from tlm_jax.records import ragged
from tlm_jax.records.ragged import Ragged
from tlm_jax.records.store import Examples, Record

_LIMIT = 8192
_MARGINS = 6  # would fill an overlapping window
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


def overlap_of(length: int) -> tuple[int, int, int]:
    """Returns a window's tokens of text, those at each end that are only context, and the rest."""
    room = length - 2
    return room, room // _MARGINS, room - 2 * (room // _MARGINS)


class Overlapping:
    """Gives windows that cover every token of texts of entities, with their tokens' tags.

    A token's output comes from a window in which it has context on both sides. The tags are decoded
    afterwards, for the whole text, so a span may cross from one window into the next.
    """

    def __init__(self, texts: Examples, length: int) -> None:
        room, self._margin, self._stride = overlap_of(length)
        words = texts.lengths.astype(np.int64) - 2
        self._texts = texts
        self._counts = 1 + np.maximum(0, -(-(words - room) // self._stride))
        self.owners = np.arange(len(words)).repeat(self._counts)
        self.lengths = np.minimum(room, words)[self.owners] + 2
        last = np.maximum(0, words - room)[self.owners]
        self._skipped = np.minimum(last, ragged.places(self._counts) * self._stride)
        self._sizes = words + 2
        self._starts = self._sizes.cumsum() - self._sizes
        self._whole: dict[bool, tuple[Ragged, Ragged | None]] = {}

    def __getitem__(self, number: int) -> Record:
        tokens, _ = self.read(np.array([number]), labelled=False)
        return Record(tokens.values.tolist())

    def read(self, numbers: np.ndarray, *, labelled: bool) -> tuple[Ragged, Ragged | None]:
        if labelled not in self._whole:  # once, and not a whole document for each of its windows
            self._whole[labelled] = self._texts.read(np.arange(len(self._sizes)), labelled=labelled)
        starts = self._starts[self.owners[numbers]]
        lasts = starts + self._sizes[self.owners[numbers]] - 1

        def windows_of(whole: Ragged) -> Ragged:
            cut = ragged.gather(
                whole.values, starts + self._skipped[numbers], self.lengths[numbers]
            )
            cut.values[cut.starts] = whole.values[starts]
            cut.values[cut.starts + cut.lengths - 1] = whole.values[lasts]
            return cut

        tokens, tags = self._whole[labelled]
        return windows_of(tokens), None if tags is None else windows_of(tags)

    def of_texts(self, outputs_TK: np.ndarray) -> np.ndarray:
        """Turns the outputs for the windows' tokens, end to end, into those for the texts'."""
        places = ragged.places(self._sizes)
        counts = self._counts.repeat(self._sizes)
        windows = ((places - 1 - self._margin) // self._stride).clip(0, counts - 1)
        windows = windows + (self._counts.cumsum() - self._counts).repeat(self._sizes)
        starts = self.lengths.cumsum() - self.lengths
        return outputs_TK[starts[windows] + places - self._skipped[windows]]
