"""Tells one class that is spelt in several ways from two classes that look alike."""

import collections
import re
import unicodedata
import zlib
from collections.abc import Collection, Mapping, Sequence

from tlm_jax.kinds.label_names import count_names, folded, matches, names_in
from tlm_jax.read.tasks.rows import FileRows, distinct_in, error_at, labels_in
from tlm_jax.store.progress import excerpt, log

_MERGES_SHOWN = 10
_FEWEST_ROWS = 3  # a spelling in fewer is a slip
_LONGEST_CODE = 2  # case has a meaning in `MS` and `ms`, and seldom in a longer word
_FEWEST_TEXTS = 5
_TEXTS_SAMPLED = 200


def _texts_of(parts: Sequence[FileRows], name: str) -> set[str]:
    rows = (row for part in parts for row in zip(part.texts, part.labels, strict=True))
    return {text for text, label in rows if name in names_in(label)}


def _texts_differ(parts: Sequence[FileRows], a: str, b: str) -> bool:
    """Returns whether naive Bayes tells the texts of two names apart, well beyond chance."""
    ours, theirs = _texts_of(parts, a), _texts_of(parts, b)
    sides = [ours - theirs, theirs - ours]
    size = min(_TEXTS_SAMPLED, *map(len, sides))
    if size < _FEWEST_TEXTS:
        return False
    from sklearn import feature_extraction, model_selection, naive_bayes  # slow to import

    texts = []
    for side in sides:  # by their hashes, so that the order of the rows decides nothing
        texts += sorted(side, key=lambda text: (zlib.crc32(text.encode()), text))[:size]
    features = feature_extraction.text.HashingVectorizer(
        n_features=2**16, binary=True, norm=None, alternate_sign=False
    ).transform(texts)
    truth = [0] * size + [1] * size
    right = model_selection.cross_val_score(naive_bayes.MultinomialNB(), features, truth).mean()
    three_deviations = 1.5 / len(texts) ** 0.5
    return bool(right > max(0.7, 0.5 + three_deviations))


def _without_accents(name: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name))


def _groups(counts: Mapping[str, int]) -> list[list[str]]:
    """Groups the names that look alike, with the commonest first in each group."""
    keys = {name: folded(name) for name in counts}
    accented = collections.defaultdict(set)
    for key in keys.values():
        if len(key) > _LONGEST_CODE and (bare := _without_accents(key)) != key:
            accented[bare].add(key)
    groups = collections.defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        key = keys[name]
        # An accent can make another word, but Greek and French capitals go without theirs.
        is_careless = name.isupper() or counts[name] < _FEWEST_ROWS
        if is_careless and len(accented.get(key, ())) == 1:
            [key] = accented[key]
        groups[key].append(name)
    return list(groups.values())


def _classes(parts: Sequence[FileRows], as_written: bool) -> list[str]:
    """Returns the main spelling of each class of a training split.

    There are two signs that a second spelling is a class: it is a short code that many rows have,
    and its texts are about something else. Both make it one, and one alone leaves it in doubt.
    """
    counts = count_names(labels_in(parts))
    groups = _groups(counts)
    rivals = [(group[0], n) for group in groups for n in group[1:] if counts[n] >= _FEWEST_ROWS]
    # Where most classes are spelt in two ways, two people or programs wrote the labels.
    is_habit = len({main for main, _ in rivals}) >= max(2, len(groups) / 2)
    classes = [group[0] for group in groups]
    has_lists = any(isinstance(x, tuple) for x in distinct_in(parts))
    kind = "multilabel" if has_lists else "classification"
    for main, name in rivals:
        is_code = len(folded(main)) <= _LONGEST_CODE
        if is_habit and not is_code:
            continue
        is_common = not is_habit and 5 * counts[name] >= counts[main]
        differs = _texts_differ(parts, main, name)
        if not (differs or (is_code and is_common)):
            continue
        if not (as_written or (differs and is_code)):
            raise error_at(
                parts,
                name,
                f"'{excerpt(name)}' ({counts[name]} rows) and '{excerpt(main)}' ({counts[main]}) "
                f"could be two classes or one. If they are two, pass --kind {kind} (task.kind in a "
                "config). If they are one, spell them alike in the file.",
            )
        log.info("'%s' and '%s' are taken for two classes.", excerpt(main), excerpt(name))
        classes.append(name)
    return classes


def merged(
    train: Sequence[FileRows], parts: Sequence[FileRows], known: Collection[str], as_written: bool
) -> dict[str, str]:
    """Maps each name in `parts` to the spelling of its class.

    Args:
        train: the files whose rows show which classes there are, if none are known.
        parts: all files of the task.
        known: the classes of a model that is to be scored.
        as_written: whether two spellings that are in doubt are two classes, or an error.
    """
    counts = count_names(labels_in(parts))
    classes = set(known or _classes(train, as_written))
    spellings = matches(counts, classes)
    for group in _groups(dict.fromkeys(classes, 0) | counts):
        main = next((name for name in group if name in classes), group[0])
        for name in counts.keys() & group:
            spellings.setdefault(name, name if name in classes else main)
    merges = [f"'{a}' is merged into '{b}'" for a, b in sorted(spellings.items()) if a != b]
    if merges:
        listed = ", ".join(merges[:_MERGES_SHOWN]) + ", and more" * (len(merges) > _MERGES_SHOWN)
        log.warning("Labels differ only in case, punctuation or the form of letters: %s.", listed)
    return spellings
