"""Reads what the annotation tools Label Studio and Prodigy export.

A task of Label Studio has its fields in `data` and its labels in `annotations`. A label of Prodigy
counts unless the `answer` beside it rejects or ignores it.
"""

import collections
import dataclasses
from typing import Any

from tlm_jax.read import advice, columns, nested
from tlm_jax.read.columns import Cells, ColumnError, Columns, NumberedRows, NumberedValues
from tlm_jax.read.files import UnreadableFileError
from tlm_jax.store.progress import log

ANSWER_TYPES = ("choices", "taxonomy", "rating", "number")  # those that can label a whole text

UNANSWERED = False  # for spans. An empty cell cannot say so, as it means that there are none

_COLUMN = "annotation"  # stands for the project's only question, whatever that is called

_OF_A_SPAN = ("start", "end", "labels", "text")
_REFUSALS = ("reject", "ignore")


def answer_in(value: dict[str, Any]) -> Any:
    """Returns the label or labels in a result's `value`. A path in a taxonomy becomes one name."""
    answer = next((value[kind] for kind in ANSWER_TYPES if kind in value), None)
    if not isinstance(answer, list):
        return answer
    names = [" / ".join(map(str, item)) if isinstance(item, list) else item for item in answer]
    return names[0] if len(names) == 1 else sorted(names, key=str)


def is_label_studio(task: Any) -> bool:
    return (
        isinstance(task, dict)
        and isinstance(task.get("data"), dict)
        and not any(map(columns.is_usual_name, task))
    )


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _results(task: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """Returns the results of each annotation that was not skipped, or only of any ground truth."""
    annotations = _objects(task.get("annotations") or task.get("completions"))
    done = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    counted = [each for each in done if each.get("ground_truth")] or done
    results = (_objects(each.get("result")) for each in counted)
    return [[result for result in its if isinstance(result.get("value"), dict)] for its in results]


def _votes(results: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Returns the answers to each question about the whole text."""
    votes = collections.defaultdict(list)
    for result in results:
        answer = answer_in(result["value"])
        if answer is not None and "start" not in result["value"]:
            votes[str(result.get("from_name", _COLUMN))].append(answer)
    return votes


def commonest(answers: list[Any]) -> Any:
    """Returns the answer that was given most often, or None in a tie."""
    (best, count), *others = collections.Counter(map(repr, answers)).most_common(2)
    if others and others[0][1] == count:
        return None
    return next(answer for answer in answers if repr(answer) == best)


def _meant_question(questions: dict[str, None], wanted: Columns, where: str) -> str:
    if wanted.hints.get("label") in questions:
        return wanted.hints["label"]
    if len(questions) > 1:
        listed = " and ".join(map(repr, questions))
        raise ColumnError(f"{where}: {listed} are annotated. Choose with {wanted.flag('label')}.")
    return next(iter(questions), "")


def _annotated_rows(tasks: NumberedValues, wanted: Columns, path: str) -> NumberedValues:
    questions: dict[str, None] = {}
    has_spans = False
    disputed = 0
    for line, task in tasks:
        results = [result for its in _results(task) for result in its]
        votes = _votes(results)
        has_spans |= any("start" in result["value"] for result in results)
        disputed += any(answer != each[0] for each in votes.values() for answer in each)
        questions |= dict.fromkeys(votes)
        row = task | questions | {name: commonest(each) for name, each in votes.items()}
        if not wanted.label:
            row[_COLUMN] = row.get(_meant_question(questions, wanted, f"{path}, line {line}"))
        yield line, row
    if has_spans and not questions:
        raise UnreadableFileError(f"{path}: {advice.TOKEN_LABELS}")
    if disputed:
        message = (
            "%s: %d tasks have annotations that differ. The commonest counts, and in a tie none."
        )
        log.warning(message, path, disputed)


def _rows_of_spans(tasks: NumberedValues, wanted: Columns) -> NumberedValues:
    """Gives each task the spans that most of its annotations agree on."""
    for line, task in tasks:
        answers = []
        for results in _results(task):
            asked = (r for r in results if wanted.label in ("", r.get("from_name")))
            values = (result["value"] for result in asked if "start" in result["value"])
            spans = ({key: value.get(key) for key in _OF_A_SPAN} for value in values)
            answers.append(sorted((span for span in spans if span["labels"]), key=repr))
        agreed = commonest(answers) if answers else None
        yield line, task | {wanted.label or _COLUMN: UNANSWERED if agreed is None else agreed}


def _with_data_lifted(tasks: NumberedValues, path: str) -> NumberedValues:
    for line, task in tasks:
        if not isinstance(task, dict):
            raise UnreadableFileError(f"{path}, line {line}: a row must be a JSON object.")
        data = task.get("data")
        yield line, (data | task if isinstance(data, dict) else task)


def flatten_label_studio(
    first: dict[str, Any], tasks: NumberedValues, wanted: Columns, path: str
) -> tuple[NumberedValues, Columns]:
    """Returns rows with a column for each field of `data` and each question, and what to read."""
    rows = _with_data_lifted(tasks, path)
    strings = [name for name, value in first["data"].items() if isinstance(value, str)]
    texts = [name for name in strings if not columns.is_label_name(name)]
    if len(texts) == 1 and not wanted.text and not nested.get(first, wanted.hints.get("text", "")):
        wanted = dataclasses.replace(wanted, text=texts[0])
    if not wanted.reads_labels or not {"annotations", "completions"} & first.keys():
        return rows, wanted
    rows = _rows_of_spans(rows, wanted) if wanted.spans else _annotated_rows(rows, wanted, path)
    # A label that was imported with the data, or a path into the annotations, has a dot.
    default = wanted.hints["label"] if "." in wanted.hints.get("label", "") else _COLUMN
    return rows, dataclasses.replace(wanted, label=wanted.label or default)


def without_refused_labels(cells: Cells, path: str, of_spans: bool) -> Cells:
    """Removes Prodigy's answer from the end of each row, and the labels that it refuses."""
    names = {role: columns for role, columns in cells.names.items() if role != "answer"}
    label_count = len(names["label"])
    has_choices = names["label"] == ("accept",)

    def rows() -> NumberedRows:
        refused = 0
        for line, (*row, answer) in cells.rows:
            word = answer.strip() if isinstance(answer, str) else ""
            if word in _REFUSALS:
                row[-label_count:] = [UNANSWERED if of_spans else None] * label_count
                refused += 1
            elif has_choices and isinstance(row[-1], list) and len(row[-1]) == 1:
                row[-1] = row[-1][0]  # a choice is a list even where only one was allowed
            yield line, row
        if refused:
            log.warning(
                "%s: %d rows have the answer reject or ignore, which in Prodigy means no label. To "
                "keep their labels, pass --missing_labels= with no value. If the answer is itself "
                "the label, pass --label_column answer --missing_labels=ignore",
                path,
                refused,
            )

    return cells._replace(names=names, rows=rows())
