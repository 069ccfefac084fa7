"""What `evaluate` found, for a terminal. It stays short and narrow with any number of classes."""

import textwrap
from collections.abc import Iterator
from typing import Any

from tlm_jax.model.scoring import span_mistakes
from tlm_jax.store.progress import excerpt

_WIDTH = 80
_NAME_CHARS = 120
_MOST_CLASSES = 40  # in the table of them all
_SPANS_SHOWN = 4  # for each way to go wrong
_SCORES = ("precision", "recall", "f1")
_HEADER = "precision   recall       f1 examples"


def _wrapped(start: str, text: str) -> list[str]:
    """Names are not cut short, since long ones often differ only at their ends."""
    return textwrap.wrap(text, _WIDTH, initial_indent=start, subsequent_indent=" " * len(start))


def _name(name: str | None) -> str:
    return "(nothing)" if name is None else excerpt(name, _NAME_CHARS)


def _class_lines(name: str, row: dict[str, Any]) -> list[str]:
    scores = "".join(f"{row[key]:9.2f}" for key in _SCORES)
    return _wrapped(f"{scores}{row['examples']:9,}  ", name)


def _weaknesses(report: dict[str, Any]) -> Iterator[str]:
    if worst := report.get("worst_classes"):
        yield from ("", "The worst classes", _HEADER)
        for row in worst:
            yield from _class_lines(_name(row["name"]), row)
    if pairs := report.get("confused_pairs"):
        yield from ("", "The most confused pairs, as label → predicted")
        for pair in pairs:
            names = f"{_name(pair['label'])} → {_name(pair['predicted'])}"
            yield from _wrapped(f"{pair['count']:6,}  ", names)
            for example in pair["examples"]:
                yield f'{"":10}"{excerpt(example["text"], _WIDTH - 12)}"'
    if coverage := report.get("coverage"):
        yield from ("", "min_confidence  % answered  accuracy")
        for row in coverage:
            yield "{min_confidence:14.2f}{coverage:12.1f}{accuracy:10.2f}".format_map(row)
    if wanted := report.get("for_precision"):
        yield from ("", "To be right  min_confidence  % answered")
        for row in wanted:
            yield "{precision:10}%{min_confidence:16g}{coverage:12.1f}".format_map(row)


def _span_mistakes(report: dict[str, Any]) -> Iterator[str]:
    for way, found in report.get("span_mistakes", {}).items():
        yield from ("", f"{span_mistakes.TITLES[way]}: {found['count']:,}")
        for example in found["examples"][:_SPANS_SHOWN]:
            yield from _wrapped("  ", excerpt(span_mistakes.as_change(example), _NAME_CHARS))
            quoted = "{before}[{text}]{after}".format_map(example)
            yield from _wrapped("      ", excerpt(quoted, 2 * _WIDTH))
    if rows := report.get("by_confidence"):
        yield from ("", "min_confidence  precision   recall       f1")
        for row in rows:
            yield "{min_confidence:14.2f}{precision:11.2f}{recall:9.2f}{f1:9.2f}".format_map(row)


def _every_class(report: dict[str, Any]) -> Iterator[str]:
    classes = report.get("classes", {})
    if len(classes) > _MOST_CLASSES:
        yield from ("", f"--json has the scores of all {len(classes):,} classes.")
    elif classes:
        yield from ("", "Every type" if "span_mistakes" in report else "Every class", _HEADER)
        for number, (name, row) in enumerate(classes.items()):
            yield from _class_lines(f"{number} {_name(name)}", row)


def _matrix(matrix: list[list[int]]) -> Iterator[str]:
    cell = 1 + max(2, len(str(max(map(max, matrix)))))
    if cell * (1 + len(matrix)) > _WIDTH:
        yield from ("", "--json has the confusion matrix.")
        return
    yield from ("", "Confusion matrix: a row for each true class, a column for each predicted one.")
    for name, row in [("", range(len(matrix))), *enumerate(matrix)]:
        yield "".join(f"{count:>{cell}}" for count in (name, *row))


def _trained_on(report: dict[str, Any]) -> str:
    metric = report["metric"]
    said = f"{report['trained_on']:,} of these texts were trained on"
    if report["scored"] < report["examples"]:
        return (
            f"{said}, or near-copies were. The scores leave them out. With them, {metric} is "
            f"{report['scores_as_published'][metric]:.2f}."
        )
    if clean := report.get("scores_without_trained_on"):
        return f"{said}. Without them, {metric} is {clean[metric]:.2f}."
    return (
        f"{said}, so the scores say nothing of new texts." if report["trained_on"] else f"{said}."
    )


def as_text(report: dict[str, Any]) -> str:
    lines = [f"{report['examples']:,} examples ({report['split']})"]
    for name, score in report["scores"].items():
        note = ""
        if name == report["metric"]:
            note = "  (the model's metric; 95% interval {:.1f} to {:.1f})".format(
                *report["interval"]
            )
        lines.append(f"{name:<10}{score:7.2f}{note}")
    if report["trained_on"] is not None:
        lines += textwrap.wrap(_trained_on(report), _WIDTH)
    if absent := report["absent_classes"]:
        lines.append(f"These rows have no example of {excerpt(', '.join(absent), 200)}.")
    lines += [*_weaknesses(report), *_span_mistakes(report), *_every_class(report)]
    if "confusion" in report:
        lines += _matrix(report["confusion"])
    return "\n".join(lines)
