"""Finds the text, second text and label among a table's columns."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tlm_jax.errors import TlmError

NumberedRows = Iterator[tuple[int, Sequence[Any]]]  # each row's first line, and its cells

HEAD_ROWS = 50  # columns are looked for among these

# Each tier outranks the next. Two names of one tier in a table are ambiguous.
_TEXT = (
    ("text",),
    ("sentence1", "text1", "texta", "sentencea", "question1", "1string", "premise"),
    (
        "texts", "sentence", "review", "reviewtext", "content", "contents", "body", "document",
        "tweet", "tweettext", "comment", "commenttext", "message", "passage", "abstract",
        "article", "utterance", "feedback", "phrase", "paragraph",
    ),
    ("description", "question", "input", "query", "headline"),
)  # fmt: skip
_LABEL = (
    ("label", "labels", "goldlabel"),
    ("category", "target", "class", "sentiment", "intent", "topic", "polarity", "isduplicate"),
    ("categories", "tag", "tags", "score", "rating", "stars", "quality", "y"),
)
_PAIR_OF = {
    "sentence1": "sentence2",
    "text1": "text2",
    "texta": "textb",
    "sentencea": "sentenceb",
    "question1": "question2",
    "1string": "2string",
    "premise": "hypothesis",
    "question": "sentence",
}


class ColumnError(TlmError):
    """The columns that are needed cannot be told."""


@dataclasses.dataclass(frozen=True)
class Columns:
    """What to read: a name or a number from 0 for each role, or nothing to find it by name."""

    text: str = ""
    pair: str = ""
    label: str = ""
    labels: Literal["required", "optional", "ignored"] = "ignored"
    encoding: str = ""
    section: Literal["task", "corpus"] = "task"
    hints: Mapping[str, str] = dataclasses.field(default_factory=dict)  # names to look for first

    @property
    def numbered(self) -> bool:
        return self.text.isdecimal()

    def flag(self, role: str) -> str:
        return f"--{role}_column ({self.section}.{role}_column in a config)"


class Cells(NamedTuple):
    """What a format's reader returns. A row holds the chosen columns, in the order of `names`."""

    names: dict[str, str]  # the name of the column that was chosen for each role
    rows: NumberedRows


def plain(name: Any) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def is_usual_name(cell: Any) -> bool:
    return any(plain(cell) in tier for tier in (*_TEXT, *_LABEL))


def _find(
    names: Sequence[str], given: str, tiers: Sequence[Sequence[str]], flag: str, where: str
) -> int | None:
    if given.isdecimal() and given not in names:
        return int(given) if int(given) < len(names) else None
    if given and names.count(given) == 1:
        return names.index(given)
    for tier in [(plain(given),)] if given else tiers:
        found = [i for i, name in enumerate(names) if name and plain(name) in tier]
        if len(found) > 1:
            listed = " and ".join(repr(names[i]) for i in found)
            raise ColumnError(f"{where}: {listed} both fit. Choose one with {flag}.")
        if found:
            return found[0]
    return None


def choose(names: Sequence[str], wanted: Columns, where: str) -> dict[str, int]:
    """The position of `text`, and of `pair` and `label` where there are such columns."""
    chosen: dict[str, int] = {}

    def pick(role: str, given: str, tiers: Sequence[Sequence[str]], required: bool) -> None:
        if role in wanted.hints:
            tiers = [(plain(wanted.hints[role]),), *tiers]
        position = _find(names, given, tiers, wanted.flag(role), where)
        if position is not None and position not in chosen.values():
            chosen[role] = position
        elif required:
            listed = ", ".join(repr(name[:30]) for name in names[:20])
            raise ColumnError(
                f"{where}: no {role} column{f' {given!r}' if given else ''} among {listed}. "
                f"Name it with {wanted.flag(role)}. With no header, give its number, from 0."
            )

    may_pair = wanted.section == "task" and wanted.pair.lower() != "none"
    # In GLUE's QNLI, `sentence` is the second text.
    has_both = {"question", "sentence"} <= set(map(plain, names))
    is_qnli = may_pair and has_both and plain(wanted.pair) != "question"
    text_tiers = (*_TEXT[:2], ("question",)) if is_qnli else _TEXT
    pick("text", wanted.text, text_tiers, required=True)
    if may_pair:
        partner = _PAIR_OF.get(plain(names[chosen["text"]]), "textpair")
        pick("pair", wanted.pair, [(partner,), ("textpair", "pair")], required=bool(wanted.pair))
    if wanted.labels != "ignored":
        pick("label", wanted.label, _LABEL, required=wanted.labels == "required")
    return chosen


def choose_names(names: Sequence[str], wanted: Columns, where: str) -> dict[str, str]:
    return {role: names[i] for role, i in choose(names, wanted, where).items()}
