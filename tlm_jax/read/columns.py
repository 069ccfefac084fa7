"""Finds the text, second text and label among a table's columns."""

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tlm_jax.errors import TlmError

NumberedRows = Iterator[tuple[int, Sequence[Any]]]  # each row's first line, and its cells
NumberedValues = Iterator[tuple[int, Any]]  # the same for rows that are JSON values
Chosen = dict[str, tuple[int, ...]]  # the positions of each role's columns

HEAD_ROWS = 50  # columns are looked for among these
# These stand for the text column's name in plain text, and may be given as one.
EACH_LINE = "each line"
EACH_FILE = "each file"
ITS_WORDS = "its words"  # and this for that of CoNLL

_ANNOTATORS = ("annotator", "annotatorid", "annotationid", "workerid", "rater", "raterid")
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
_WORDS = ("tokens", "words")
_SPANS = (
    ("nertags", "ner", "nertag", "biotags", "iobtags"),
    ("spans", "entities", "ents"),
    ("label", "labels"),
    ("tags", "slots", "annotations"),
)
_PLURALS = ("labels", "categories", "tags")
_USUAL = frozenset(name for tier in (*_TEXT, *_LABEL) for name in tier)
_TITLES = ("title", "headline", "heading", "subject", "summary")  # the likeliest first
_OWN_TITLE = re.compile(
    "(?:article|case|comment|doc|document|email|issue|mail|message|news|page|paper|post|question"
    f"|review|story|thread|ticket)?({'|'.join(_TITLES)})(?:text|line)?"
)
# Prodigy writes these beside each `answer`. Without them, a column of that name is other data.
_OF_PRODIGY = ("inputhash", "taskhash", "viewid", "accept")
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
_NO_NAME = re.compile(rf"{EACH_LINE}|{EACH_FILE}|its (folder|words)|__label__|(column \d+,?)+")
_NOT_A_LETTER = re.compile(r"[\W_]+")


class ColumnError(TlmError):
    """The columns that are needed cannot be found, or are ambiguous."""

    lacking = ""  # the role that has no column, if that is the trouble
    names: Sequence[str] = ()  # those that it was looked for among


@dataclasses.dataclass(frozen=True)
class Columns:
    """Says which columns to read for each role.

    A role is given as names or numbers from 0, with commas. One that is left empty is looked for.
    """

    text: str = ""
    pair: str = ""
    label: str = ""
    labels: Literal["required", "optional", "ignored"] = "ignored"
    encoding: str = ""
    sheet: str = ""
    section: Literal["task", "corpus"] = "task"
    hints: Mapping[str, str] = dataclasses.field(default_factory=dict)  # names to look for first
    heed_answers: bool = True  # whether a rejection in a column `answer` takes a row's label away
    keep: tuple[str, ...] = ()  # columns whose cells are wanted as they are, whatever their role
    keep_flags: tuple[str, ...] = ()  # for messages, the flag that named each, if not --keep
    keeps_annotator: bool = False  # whether a column of who labelled each row is kept too
    spans: bool = False  # whether offsets count in the texts, which then stay exactly as they are

    @property
    def numbered(self) -> bool:
        """Says whether every needed column is given by number, so that there may be no header."""
        label = self.label or self.hints.get("label", "").replace("column ", "")
        needed = f"{self.text},{label}" if self.reads_labels else self.text
        return all(part.isdecimal() for part in _parts(needed))

    @property
    def reads_labels(self) -> bool:
        """Says whether a task's labels are wanted. A corpus may have a rank in their place."""
        return self.section == "task" and self.labels != "ignored"

    @property
    def named(self) -> list[str]:
        """Lists every column name that was given or hinted at."""
        lists = (self.text, self.pair, self.label, *self.hints.values(), *self.keep)
        return list(dict.fromkeys(name for names in lists if names for name in _parts(names)))

    def trained_on(self, role: str) -> str:
        """Returns the role's columns in the training file, if that file had names for them."""
        hint = self.hints.get(role, "")
        return "" if _NO_NAME.fullmatch(hint) or (self.spans and are_words(hint)) else hint

    def flag(self, role: str) -> str:
        return f"--{role}_column ({self.section}.{role}_column in a config)"


class Cells(NamedTuple):
    """Holds what a format's reader found. A row has the chosen columns, in the order of `names`."""

    names: dict[str, tuple[str, ...]]  # of the columns that were chosen for each role
    rows: NumberedRows
    class_names: tuple[str, ...] = ()  # those that the file gives to the labels 0, 1, 2…


def _parts(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")]


def plain(name: Any) -> str:
    """Returns a column's name without case, spaces or punctuation."""
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKC", str(name)).casefold())


def is_usual_name(cell: Any) -> bool:
    return plain(cell) in _USUAL


def is_label_name(name: str) -> bool:
    return any(plain(name) in tier for tier in _LABEL)


def are_words(name: str) -> bool:
    """Returns whether the column has a list of words, in a task of spans."""
    return plain(name) in _WORDS or name == ITS_WORDS


def is_title(name: str) -> bool:
    """Returns whether the column holds a text's own title, as `post_title` and `Subject` do."""
    return bool(_OWN_TITLE.fullmatch(plain(name)))


def title_rank(name: str) -> tuple[bool, int] | None:
    """Returns a key that sorts the likeliest title first, or None if the name is no title's."""
    own = _OWN_TITLE.fullmatch(plain(name))
    stem = own[1] if own else plain(name).removesuffix("text")
    return next(((not own, i) for i, end in enumerate(_TITLES) if stem.endswith(end)), None)


class _Names:
    """Indexes a table's column names, so that a search costs the same however many there are."""

    def __init__(self, names: Sequence[str], where: str) -> None:
        self.names = names
        self.where = where
        self.by_plain = collections.defaultdict(list)
        for position, name in enumerate(names):
            if name:
                self.by_plain[plain(name)].append(position)

    def has(self, *plain_names: str) -> bool:
        return all(name in self.by_plain for name in plain_names)

    def with_repeats(self, found: tuple[int, ...]) -> tuple[int, ...]:
        """Adds the repeats of a column: Jira has several `Labels`, and pandas has `Labels.1`."""
        if len(found) != 1 or plain(self.names[found[0]]) not in _PLURALS:
            return found
        renamed = re.compile(re.escape(self.names[found[0]]) + r"\.\d+")
        return (*found, *(i for i, name in enumerate(self.names) if renamed.fullmatch(name)))

    def in_tiers(self, tiers: Sequence[Sequence[str]], flag: str) -> tuple[int, ...]:
        for tier in tiers:
            found = sorted(i for name in tier for i in self.by_plain.get(name, ()))
            names = [self.names[i] for i in found]
            if len(set(names)) > 1:
                listed = " and ".join(map(repr, list(dict.fromkeys(names))[:20]))
                raise ColumnError(f"{self.where}: {listed} both fit. Choose one with {flag}.")
            if len(found) > 1 and plain(names[0]) not in _PLURALS:
                numbers = ",".join(map(str, found))
                raise ColumnError(
                    f"{self.where}: {len(found)} columns are called {names[0]!r}. Give {flag} the "
                    f"number of one, such as {found[0]}, or {numbers} to read them all."
                )
            if found:
                return tuple(found)
        return ()

    def _one(self, name: str, flag: str, numbers: bool) -> tuple[int, ...]:
        """Returns the column with that name or number, or all of those that share the name."""
        exact = tuple(i for i in self.by_plain.get(plain(name), ()) if self.names[i] == name)
        if exact:
            return exact
        if numbers and name.isdecimal():
            return (int(name),) if int(name) < len(self.names) else ()
        return self.in_tiers([(plain(name),)], flag)

    def given(self, names: str, flag: str, *, numbers: bool) -> tuple[int, ...]:
        """Returns the columns in a list with commas. A name that has a comma is one column."""
        if "," in names and names not in self.names:
            found = [self._one(part, flag, numbers) for part in _parts(names) if part]
            if all(found):
                return tuple(dict.fromkeys(itertools.chain.from_iterable(found)))
        return self._one(names, flag, numbers)

    def lack(self, role: str, given: str, flag: str) -> ColumnError:
        if "," in given:
            unknown = (part for part in _parts(given) if not self._one(part, flag, True))
            given = next(unknown, given)
        listed = ", ".join(repr(name[:30]) for name in self.names[:20])
        error = ColumnError(
            f"{self.where}: no {role} column{f' {given!r}' if given else ''} among {listed}. "
            f"Name it with {flag}. With no header, give its number, from 0."
        )
        error.lacking = role
        error.names = self.names
        return error


def _text_tiers(header: _Names, wanted: Columns, may_pair: bool) -> Sequence[Sequence[str]]:
    if wanted.spans:
        return (*_TEXT, _WORDS, ("data",))
    if may_pair and header.has("question", "sentence") and plain(wanted.pair) != "question":
        return (*_TEXT[:2], ("question",))  # in GLUE's QNLI, `sentence` is the second text
    if header.has("id", "label"):
        return (*_TEXT, ("data",))  # doccano's name for the text, in some of its versions
    return _TEXT


def _label_tiers(header: _Names) -> Sequence[Sequence[str]]:
    if header.has("answer", "options", "accept"):
        return (("accept",),)  # Prodigy's choices. Its `label` is then the question that was asked
    if header.has("answer"):
        return (*_LABEL, ("accept",))
    return (*_LABEL, ("cats",))  # spaCy's and doccano's


def choose(names: Sequence[str], wanted: Columns, where: str) -> Chosen:
    """Returns the positions of the text's columns, and of each other role that the table has."""
    header = _Names(names, where)
    chosen: Chosen = {}
    taken: set[int] = set()

    def pick(role: str, given: str, tiers: Sequence[Sequence[str]], required: bool) -> None:
        flag = wanted.flag(role)
        if given:
            found = header.given(given, flag, numbers=True)
        else:
            hint = wanted.trained_on(role) if wanted.spans else wanted.hints.get(role)
            found = header.given(hint, flag, numbers=False) if hint else ()
            found = found or header.with_repeats(header.in_tiers(tiers, flag))
        if found and taken.isdisjoint(found):
            chosen[role] = found
            taken.update(found)
        elif required:
            raise header.lack(role, given or wanted.trained_on(role), flag)

    may_pair = wanted.section == "task" and wanted.pair.lower() != "none"
    pick("text", wanted.text, _text_tiers(header, wanted, may_pair), required=True)
    if may_pair:
        partner = _PAIR_OF.get(plain(names[chosen["text"][0]]), "textpair")
        pick("pair", wanted.pair, [(partner,), ("textpair", "pair")], required=bool(wanted.pair))
    if wanted.spans and wanted.reads_labels:  # tags are for these, and offsets for the text
        pick("words", "", [(name,) for name in _WORDS], required=False)
    if wanted.labels != "ignored":
        tiers = _SPANS if wanted.spans else _label_tiers(header)
        pick("label", wanted.label, tiers, required=wanted.labels == "required")
    is_prodigys = any(map(header.has, _OF_PRODIGY)) or (wanted.spans and header.has("spans"))
    if "label" in chosen and wanted.reads_labels and wanted.heed_answers and is_prodigys:
        answers = [i for i in header.by_plain.get("answer", ()) if i not in taken]
        if len(answers) == 1:
            chosen["answer"] = tuple(answers)
    if "label" in chosen and wanted.keeps_annotator:
        annotators = [i for name in _ANNOTATORS for i in header.by_plain.get(name, ())]
        if annotators and annotators[0] not in taken:
            chosen["keep"] = (annotators[0],)
    for name, flag in itertools.zip_longest(wanted.keep, wanted.keep_flags, fillvalue="--keep"):
        found = header.given(name, flag, numbers=True)
        if not found:
            raise header.lack("such", name, flag)
        if len(found) > 1:
            raise ColumnError(f"{where}: {name!r} names several columns. Give {flag} a number.")
        chosen["keep"] = chosen.get("keep", ()) + found
    return chosen


def names_of(names: Sequence[str], chosen: Chosen) -> dict[str, tuple[str, ...]]:
    return {role: tuple(names[i] for i in positions) for role, positions in chosen.items()}


def in_row_order(by_role: Mapping[str, Sequence[Any]]) -> list[Any]:
    """Returns the names or the positions of all roles, in the order of a row of `Cells`."""
    return [column for columns in by_role.values() for column in columns]
