"""Turns a task's files into rows whose labels are fit to train on or to score against."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tlm_jax import kinds
from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.kinds.label_names import as_number, count_names, names_in
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.read import advice, columns, tables
from tlm_jax.read.files import File, is_pipe
from tlm_jax.read.tasks import (
    annotators,
    class_folders,
    further,
    joined_labels,
    label_lists,
    missing,
    number_labels,
    row_facts,
    rows,
    span_rows,
    spellings,
)
from tlm_jax.read.tasks.rows import BySplit, FileRows, all_parts, distinct_in, labels_in
from tlm_jax.store.progress import excerpt, log

_FEW_EMPTY_LISTS = 0.25


class Labelled(NamedTuple):
    kind: type[Scheme]
    by_split: BySplit
    columns: dict[str, str]
    class_names: tuple[str, ...]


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


def _read_files(
    groups: Mapping[str, Sequence[File]],
    more: Sequence[File],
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
            by_split[split].append(class_folders.read(group, options))
        is_train = split == "train"
        for file in [*(() if group[0].label else group), *(more if is_train else ())]:
            # Where a later file has train's columns, those are meant.
            need = "optional" if split == "test" else "required"
            wanted = rows.columns_of(options, need, of_train or hints)
            if file in more:
                part = further.read(file, by_split[split][0].columns, options)
            else:
                roles = row_facts.columns_in(options) if is_train else {}
                part = rows.of_table(file, wanted, options, roles)
            part.check_not_empty("a text" if split == "test" else "a text and a label")
            of_train = of_train or part.columns
            if file not in more:
                _check_columns(part, of_train)
            if options.rules > 1:
                label_lists.find_lists(part, model.labels if model else (), options.kind)
            has_vectors |= label_lists.settle(
                part,
                expect_vectors=has_vectors,
                # Lists in train that passed for sets say what those of a small dev file are.
                is_multilabel=is_multilabel or (split != "train" and not has_vectors),
                version=options.rules,
            )
            annotators.decide(part, model.kind if model else options.kind)
            by_split[split].append(part)
    return by_split


def _join_titles(parts: Sequence[FileRows]) -> None:
    """Joins a title and a body into one text if either may be empty, since a pair needs both."""
    halves = [parts[0].columns["text"], parts[0].columns.get("pair", "")]
    if not halves[1] or not any(map(columns.is_title, halves)):
        return
    parts = [part for part in parts if "pair" in part.columns]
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
    """Returns whether the column kept its ClassLabel when pandas or Arrow gave it other values."""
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
        part.check_not_empty("a text and a label")


def _check_first_row(part: FileRows) -> None:
    """Refuses a first row that looks like a header, which numbered columns would read as data."""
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
    """Returns whether lists that never hold several labels each stand for one choice.

    doccano and Prodigy write even one choice as a list.
    """
    trained = labels_in(train)
    empty = trained.count(())
    if options.label_separator or len(count_names(trained)) < 2:
        return False
    if not empty or missing.EMPTY_LIST in rows.named_missing(options):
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
    """Infers the kind from train. Several labels on a row of any split make it multi-label."""
    parts = all_parts(by_split)
    train = by_split["train"]
    several = [label for label in distinct_in(parts) if len(names_in(label)) > 1]
    trained = labels_in(train)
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
    if options.rules > 1 and number_labels.are_targets(counts):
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
    parts = all_parts(by_split)
    known = model.labels if model else ()
    if number_labels.dotted_code(count_names(labels_in(parts))):
        for part in parts:
            part.replace(part.written)  # among codes, `2.0` is not the number 2
    main = spellings.merged(by_split.get("train", parts), parts, known, as_written)
    for part in parts:
        part.relabel(lambda label: kind.respelt(label, main))


def _check_classes_are_shared(by_split: BySplit) -> None:
    """Refuses a file that has none of train's classes, on which any model would score 0."""
    trained = count_names(distinct_in(by_split["train"]))
    for part in all_parts(by_split):
        names = count_names(part.distinct_labels())
        if len(names) > 1 and len(trained) > 1 and names.keys().isdisjoint(trained):
            own, others = (excerpt(", ".join(sorted(each)), 60) for each in (names, trained))
            raise TlmError(
                f"{part.path} has the labels {own}, and train only {others}. Name the classes "
                "alike in all files, or choose another column with --label_column."
            )


def _check_not_tags(train: Sequence[FileRows]) -> None:
    parts = {str(label)[:2] for label in distinct_in(train)}
    if {"O", "B-", "I-"} <= parts <= {"O", "B-", "I-", "E-", "S-"}:
        raise TlmError(
            f"{train[0].path}: {advice.A_WORD_A_ROW} If these are classes, pass --kind "
            "classification."
        )


def _of_whole_texts(
    groups: Mapping[str, Sequence[File]],
    options: TaskOptions,
    metric: str,
    hints: Mapping[str, str] | None,
    model: Scheme | None,
    more: Sequence[File],
) -> Labelled:
    by_split = _read_files(groups, more, options, hints, model)
    parts = all_parts(by_split)
    class_names: tuple[str, ...] = ()
    if options.rules > 1:
        if not (model and model.paired):
            _join_titles(parts)
        class_names = _name_classes(parts, model)
    for part in by_split.get("train", ()):  # a title and a body may have been joined by now
        if part.texts and ("pair" in part.columns) != ("pair" in parts[0].columns):
            raise TlmError(f"{part.path} and the train file do not both have a second text.")
    classes = model.labels if model else class_names
    kind = type(model) if model else kinds.KINDS.get(options.kind)
    if options.rules > 1 and (kind is None or kind.takes_lists):
        paths = {file.path for file in more}
        own = [part for part in parts if part.path not in paths]
        joined_labels.split(own, classes, is_multilabel=kind is not None)
        joined_labels.split_like([part for part in parts if part.path in paths], own)
    for split, its_parts in by_split.items():
        # Rows that only get predictions are all kept, so that those line up with the file.
        if split != "test" or distinct_in(its_parts):
            _leave_out_empty_cells(its_parts)
    if rows.columns_of(options, "required").numbered:
        for part in parts:
            _check_first_row(part)
    left_out = missing.leave_out(by_split, options, classes, model)
    if not (kind or class_names or metric in kinds.Regression.metrics):
        joined_labels.check(parts)
    if not kind and options.rules > 2:
        _check_not_tags(by_split["train"])
    kind = kind or _infer_kind(by_split, metric, options)
    missing.settle_empty_lists(by_split, kind, options)
    if not (class_names or kind.takes_lists):
        missing.check_strays(parts, kind, model, left_out, options)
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


def read(
    groups: Mapping[str, Sequence[File]],
    options: TaskOptions,
    metric: str = "",
    hints: Mapping[str, str] | None = None,
    model: Scheme | None = None,
    more: Sequence[File] = (),
) -> Labelled:
    """Returns the usable rows of each split's files, and reports the rest.

    Args:
        groups: the files of each split. Only test may lack labels.
        options: how to read them.
        metric: one that only some kind of task has decides the kind.
        hints: the names of columns to look for first.
        model: the scheme of a model that is to be scored. Without one, there must be a train split.
        more: further files, whose rows come after those of train.
    """
    if not (model.marks_spans if model else options.kind == kinds.Spans.kind):
        try:
            return _of_whole_texts(groups, options, metric, hints, model, more)
        except TlmError as error:  # a file that labels its texts too is read for those labels
            first = next(iter(groups.values()))[0]
            is_open = not model and options.kind not in kinds.KINDS and not is_pipe(first.path)
            if not (is_open and span_rows.are_in(first, options, error)):
                raise
    by_split = span_rows.read(groups, more, options, hints, is_for_training=not model)
    _respell(by_split, kinds.Spans, model, as_written=options.kind in kinds.KINDS)
    if not model:
        _check_classes_are_shared(by_split)
    return Labelled(kinds.Spans, by_split, all_parts(by_split)[0].columns, ())
