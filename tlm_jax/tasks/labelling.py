"""From a task's files to rows whose labels are fit to train on or to score against."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tlm_jax import kinds
from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.io.progress import excerpt, log
from tlm_jax.kinds.label_names import Label, as_number, count_names, names_in
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.readers import columns, tables
from tlm_jax.readers.files import File
from tlm_jax.tasks import (
    annotators,
    joined_labels,
    label_forms,
    label_lists,
    labels,
    missing,
    number_labels,
    rows,
    spellings,
)
from tlm_jax.tasks.rows import FileRows

BySplit = dict[str, list[FileRows]]

_FLAG = "--missing_labels (task.missing_labels in a config)"
_FEW_EMPTY_LISTS = 0.25
_WORDS_SHOWN = 5
_FAR_DEVIATIONS = 6


class Labelled(NamedTuple):
    kind: type[Scheme]
    by_split: BySplit
    columns: dict[str, str]
    class_names: tuple[str, ...]


def _every(by_split: BySplit) -> list[FileRows]:
    return [part for parts in by_split.values() for part in parts]


def _labels(parts: Sequence[FileRows]) -> list[Label]:
    return [label for part in parts for label in part.labels if label is not None]


def _distinct(parts: Sequence[FileRows]) -> set[Label]:
    return {label for part in parts for label in part.distinct_labels()}


def _check_columns(part: FileRows, of_train: Mapping[str, str]) -> None:
    if not part.texts:
        return
    if ("pair" in part.columns) != ("pair" in of_train):
        raise TlmError(f"{part.path} and the train file do not both have a second text.")
    for role, name in part.columns.items():
        if columns.plain(name) != columns.plain(of_train.get(role, name)):
            log.warning(
                f"{part.path}: the {role} is from '{name}', but train's is from '{of_train[role]}'."
            )


def _check_has_rows(part: FileRows, needed: str) -> None:
    if not part.texts:
        raise TlmError(f"{part.path} has no row with {needed}.")


def _find_lists(part: FileRows, options: TaskOptions, model: Scheme | None) -> None:
    if options.kind != "classification":
        classes = set(model.labels if model else ())
        unknown = [label for label in part.distinct_labels() if label not in classes]
        part.replace(label_forms.lists_in_names(unknown))
    part.replace(label_forms.vectors_in_words(part.distinct_labels()))


def _read_files(
    groups: Mapping[str, Sequence[File]],
    options: TaskOptions,
    hints: Mapping[str, str] | None,
    model: Scheme | None,
) -> BySplit:
    is_multilabel = options.kind == "multilabel" or bool(options.label_separator)
    is_multilabel |= bool(model and model.takes_lists)
    by_split: BySplit = {split: [] for split in groups}
    of_train = None
    has_vectors = False
    for split, group in groups.items():
        if group[0].label:
            by_split[split].append(rows.of_class_folders(group, options))
            continue
        for file in group:
            # Where a later file has train's columns, those are meant.
            need = "optional" if split == "test" else "required"
            wanted = rows.columns_of(options, need, of_train or hints)
            part = rows.of_table(file, wanted, options)
            _check_has_rows(part, "a text" if split == "test" else "a text and a label")
            of_train = of_train or part.columns
            _check_columns(part, of_train)
            if options.reader_version > 1:
                _find_lists(part, options, model)
            has_vectors |= label_lists.settle(
                part,
                expect_vectors=has_vectors,
                # Lists in train that passed for sets say what those of a small dev file are.
                is_multilabel=is_multilabel or (split != "train" and not has_vectors),
                version=options.reader_version,
            )
            annotators.decide(part, model.kind if model else options.kind)
            by_split[split].append(part)
    return by_split


def _join_titles(parts: Sequence[FileRows]) -> None:
    """A title and a body are no pair if either may be empty: they are one text."""
    halves = [parts[0].columns["text"], parts[0].columns.get("pair", "")]
    if not halves[1] or not any(map(columns.is_title, halves)):
        return
    if all(
        bool(a) == bool(b) for part in parts for a, b in zip(part.texts, part.pairs, strict=True)
    ):
        return
    log.info("Some rows have only one of '%s' and '%s', so the two are read as one text.", *halves)
    for part in parts:
        part.texts = [
            tables.joined((a, b or "")) for a, b in zip(part.texts, part.pairs, strict=True)
        ]
        part.pairs = [None] * len(part.pairs)
        part.columns["text"] += "," + part.columns.pop("pair")


def _has_stale_names(part: FileRows) -> bool:
    """A column keeps its ClassLabel when pandas or Arrow puts other values in it."""
    used = count_names(part.distinct_labels()).keys() - {"-1"}
    numbers = set(map(str, range(len(part.class_names))))
    are_names = used <= set(part.class_names) and not used <= numbers
    return are_names or not all(name.isdecimal() for name in used)


def _name_classes(parts: Sequence[FileRows], model: Scheme | None) -> tuple[str, ...]:
    """Gives numbered classes their names, and returns those of the training file."""
    for part in parts:
        if part.class_names and _has_stale_names(part):
            part.class_names = ()
    class_names = model.class_names if model else parts[0].class_names
    for part in parts:
        numbers = {"-1", *map(str, range(len(part.class_names or class_names)))}
        if part.class_names:
            # A model that was trained on the numbers is scored on them.
            own = set(model.labels) if model else set()
            if not (own and own <= numbers and not own <= set(part.class_names)):
                label_lists.name_classes(part, part.class_names)
        elif class_names:
            used = count_names(part.distinct_labels()).keys()
            if used <= numbers and not used <= set(class_names):
                log.info(
                    "%s: its numbers stand for %s.", part.path, excerpt(", ".join(class_names))
                )
                label_lists.name_classes(part, class_names)
    return class_names


def _leave_out_empty_cells(parts: Sequence[FileRows]) -> None:
    for part in parts:
        advice = ""
        if "pair" in part.columns:
            both = f"{part.columns['text']},{part.columns['pair']}"
            advice = f"A pair needs both. To read them as one text, pass --text_column {both}"
        has_text = [bool(a) and b != "" for a, b in zip(part.texts, part.pairs, strict=True)]
        part.keep(has_text, "text", advice)
        part.keep([label is not None for label in part.labels], "label")
        _check_has_rows(part, "a text and a label")


def _leave_out(parts: Sequence[FileRows], gone: set[Label], advice: str, may_lack: bool) -> None:
    """If a split may lack labels and has no others, its rows stay, to be given predictions."""
    distinct = _distinct(parts)
    if distinct.isdisjoint(gone):
        return
    for part in parts:
        if may_lack and distinct <= gone:
            part.labels = [None] * len(part.labels)
        else:
            part.keep([label not in gone for label in part.labels], "label", advice)
            _check_has_rows(part, f"a text and a label. {advice}".rstrip("."))


def _leave_out_missing(
    by_split: BySplit, options: TaskOptions, classes: Sequence[str], model: Scheme | None
) -> set[str]:
    """Returns the names that stood for no label."""
    parts = _every(by_split)
    counts = count_names(itertools.chain.from_iterable(part.labels for part in parts))
    trained = set(classes if model else count_names(_distinct(by_split["train"])))
    if "-1" not in trained and _distinct(by_split.get("test", ())) == {"-1"}:
        _leave_out(by_split["test"], {"-1"}, "", may_lack=True)  # the hub's "withheld"
    try:
        names = missing.find(counts, trained or counts.keys(), classes, options)
    except missing.DoubtError as doubt:
        raise rows.error_at(parts, doubt.name, str(doubt)) from None
    if not names:
        return names
    gone = {label for label in _distinct(parts) if label and names.issuperset(names_in(label))}
    advice = f"{', '.join(map(repr, sorted(names)))} is taken for no label: {_FLAG} changes that."
    for split, its_parts in by_split.items():
        _leave_out(its_parts, gone, advice, may_lack=split == "test")
    for part in parts:
        part.relabel(lambda x: x if isinstance(x, str) else tuple(n for n in x if n not in names))
    return names


def _check_strays(
    parts: Sequence[FileRows],
    kind: type[Scheme],
    model: Scheme | None,
    left_out: set[str],
    options: TaskOptions,
) -> None:
    """One -999 or one total outweighs all other targets, and only the user knows if it is real."""
    counts = count_names(_labels(parts))
    words = set(map(str, kind.faults(list(counts))))
    usable = {name: count for name, count in counts.items() if name not in words}
    strays = number_labels.strays(usable, are_targets=kind is kinds.Regression)
    if model and model.labels:
        strays = [name for name in strays if name not in model.labels]
    elif model:
        reach = _FAR_DEVIATIONS * model.deviation
        strays = [name for name in strays if abs((as_number(name) or 0) - model.mean) > reach]
    if not strays:
        return
    count = sum(counts[name] for name in strays)
    doubt = f"the label {' or '.join(strays)}, in {count:,} rows, lies apart from all the others"
    if options.finds_missing_labels:
        advice = missing.choice(strays, left_out | set(sorted(words)[:_WORDS_SHOWN]))
        message = f"{doubt}, as a total or a code for no label would. {advice}"
        raise rows.error_at(parts, strays[0], message)
    log.warning("%s: %s. It is kept, as %s does not name it.", parts[0].path, doubt, _FLAG)


def _settle_empty_lists(by_split: BySplit, kind: type[Scheme], options: TaskOptions) -> None:
    """An empty list says that no class fits, or that nobody has looked at the row."""
    parts = _every(by_split)
    if kind.takes_lists and missing.EMPTY_LIST not in missing.given(options):
        if options.finds_missing_labels and _distinct(by_split.get("test", ())) == {()}:
            _leave_out(by_split["test"], {()}, "", may_lack=True)
        if count := sum(part.labels.count(()) for part in parts):
            log.warning(
                "%d rows have an empty list of labels, and are kept as examples of no class. If "
                "they are unlabelled, --missing_labels='[]' leaves them out.",
                count,
            )
        return
    for split, its_parts in by_split.items():
        _leave_out(its_parts, {()}, "Their list of labels is empty.", may_lack=split == "test")
    if not kind.takes_lists:
        for part in parts:
            part.relabel(lambda label: labels.one_or_several(names_in(label)))


def _check_first_row(part: FileRows) -> None:
    """With column numbers, a header under unknown names would pass for an example."""
    text = part.texts[0]
    label = part.labels[0]
    is_number = label is not None and as_number(label) is not None
    is_short = len(text.split()) <= 2
    if len(part.texts) > 10 and is_short and part.labels.count(label) == 1 and not is_number:
        raise TlmError(
            f"{part.places[0]}: '{text}' looks like a header. Give the columns by name, with "
            "--text_column and --label_column (task.text_column and task.label_column)."
        )


def _are_single_choices(train: Sequence[FileRows], options: TaskOptions) -> bool:
    """Of labels that are never several. doccano and Prodigy write even one choice as a list."""
    trained = _labels(train)
    empty = trained.count(())
    if options.label_separator or len(count_names(trained)) < 2:
        return False
    if not empty or missing.EMPTY_LIST in missing.given(options):
        return True
    if any(part.marks_absence for part in train):
        return False
    if empty > _FEW_EMPTY_LISTS * len(trained):
        raise next(part for part in train if () in part.labels).error(
            (),
            f"{empty:,} of {len(trained):,} rows have an empty list of labels, and none has "
            "several. If they are unlabelled, pass --kind classification (task.kind in a config). "
            "If they are examples of no class, pass --kind multilabel",
        )
    return True


def _infer_kind(by_split: BySplit, metric: str, options: TaskOptions) -> type[Scheme]:
    """From train, but several labels on a row of any split show that rows may have several."""
    parts = _every(by_split)
    train = by_split["train"]
    several = [label for label in _distinct(parts) if len(names_in(label)) > 1]
    trained = _labels(train)
    kind = kinds.infer(trained + several, metric)
    if kind.takes_lists:
        if several or not _are_single_choices(train, options):
            return kind
        trained = [name for label in trained for name in names_in(label)]
        kind = kinds.infer(trained, metric)
    if metric in kinds.Regression.metrics:
        return kind
    counts = count_names(trained)
    # A word among targets is then refused by its line, and does not make a class of each number.
    if options.reader_version > 1 and missing.are_targets(counts):
        kind = kinds.Regression
    if kind is kinds.Regression and (code := number_labels.dotted_code(counts)):
        raise rows.error_at(
            train,
            code,
            f"the labels could be numbers, but '{code}' is written like the code of a class. Pass "
            "--kind classification or --kind regression (task.kind in a config).",
        )
    return kind


def _respell(by_split: BySplit, kind: type[Scheme], model: Scheme | None, as_written: bool) -> None:
    """Leaves each class one spelling."""
    parts = _every(by_split)
    known = model.labels if model else ()
    if number_labels.dotted_code(count_names(_labels(parts))):
        for part in parts:
            part.replace(part.written)  # among codes, `2.0` is not the number 2
    main = spellings.merged(by_split.get("train", parts), parts, known, as_written)
    for part in parts:
        part.relabel(lambda label: kind.respelt(label, main))


def _check_classes_are_shared(by_split: BySplit) -> None:
    """With `pos` and `neg` in train, a test of 0 and 1 would score 0 whatever the model."""
    trained = count_names(_distinct(by_split["train"]))
    for part in _every(by_split):
        names = count_names(part.distinct_labels())
        if len(names) > 1 and len(trained) > 1 and names.keys().isdisjoint(trained):
            own, others = (excerpt(", ".join(sorted(each)), 60) for each in (names, trained))
            raise TlmError(
                f"{part.path} has the labels {own}, and train only {others}. Name the classes "
                "alike in all files, or choose another column with --label_column."
            )


def read(
    groups: Mapping[str, Sequence[File]],
    options: TaskOptions,
    metric: str = "",
    hints: Mapping[str, str] | None = None,
    model: Scheme | None = None,
) -> Labelled:
    """The usable rows of each split's files. The rest are reported.

    Args:
        groups: the files of each split. Only test may lack labels.
        options: how to read them.
        metric: one that only some kind of task has decides the kind.
        hints: the names of columns to look for first.
        model: the scheme of a model that is to be scored. Without one, there must be a train split.
    """
    by_split = _read_files(groups, options, hints, model)
    parts = _every(by_split)
    class_names: tuple[str, ...] = ()
    if options.reader_version > 1:
        if not (model and model.paired):
            _join_titles(parts)
        class_names = _name_classes(parts, model)
    classes = model.labels if model else class_names
    kind = type(model) if model else kinds.KINDS.get(options.kind)
    if options.reader_version > 1 and (kind is None or kind.takes_lists):
        joined_labels.split(parts, classes, is_multilabel=kind is not None)
    for split, its_parts in by_split.items():
        # Rows that only get predictions are all kept, so that those line up with the file.
        if split != "test" or _distinct(its_parts):
            _leave_out_empty_cells(its_parts)
    if rows.columns_of(options, "required").numbered:
        for part in parts:
            _check_first_row(part)
    left_out = _leave_out_missing(by_split, options, classes, model)
    if not (kind or class_names or metric in kinds.Regression.metrics):
        joined_labels.check(parts)
    kind = kind or _infer_kind(by_split, metric, options)
    _settle_empty_lists(by_split, kind, options)
    if not (class_names or kind.takes_lists):
        _check_strays(parts, kind, model, left_out, options)
    for part in parts:
        distinct = part.distinct_labels()
        if faults := kind.faults(distinct):
            first = next(label for label in distinct if label in faults)
            raise part.error(first, faults[first])
    if kind is not kinds.Regression:
        _respell(by_split, kind, model, as_written=options.kind in kinds.KINDS)
        if not model:
            _check_classes_are_shared(by_split)
    return Labelled(kind, by_split, parts[0].columns, class_names)
