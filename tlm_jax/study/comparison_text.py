"""What `compare` found, for a terminal."""

from collections.abc import Iterator

from tlm_jax.store.progress import excerpt, printable
from tlm_jax.study.comparing import Facts

_SHOWN = 5  # classes and rows, in each direction
_NAME_CHARS = 40


def _gap(facts: Facts) -> str:
    low, high = facts["gap_interval"]
    chance = "may be chance" if facts["may_be_chance"] else "is more than chance"
    return f"The gap of {facts['gap']:+.1f} (95% interval {low:+.1f} to {high:+.1f}) {chance}."


def _table(report: Facts) -> Iterator[str]:
    yield f"{report['metric']:>9}  95% interval      MB  texts/s  model"
    for its in report["models"]:
        interval = "{:.1f} to {:.1f}".format(*its["interval"])
        cost = f"{its['bytes'] / 1e6:8.1f}{its['texts_a_second']:9,.0f}"
        yield f"{its['score']:9.1f}{interval:>14}{cost}  {printable(its['model'])}"


def _name(name: str) -> str:
    return excerpt(name, _NAME_CHARS) or "(nothing)"


def _changes(its: Facts) -> Iterator[str]:
    for way in ("gained", "lost"):
        if classes := its[f"classes_{way}"]:
            yield f"  Classes that {way} F1: {len(classes):,}"
        for row in classes[:_SHOWN]:
            change = f"{row['before']:5.1f} → {row['after']:5.1f}"
            yield f"    {change}  {_name(row['name'])} ({row['examples']:,} rows)"
    for way, answer in (("fixed", "before"), ("broken", "after")):
        rows = its[f"rows_{way}"]
        yield f"  Rows {way}: {len(rows):,}"
        for row in rows[:_SHOWN]:
            verb = "was" if way == "fixed" else "is now"
            yield f'    "{excerpt(row["text"], 70)}"'
            yield f"      {_name(row['label'])} {verb} taken for {_name(row[answer])}"


def as_text(report: Facts) -> str:
    lines = [f"{report['scored']:,} rows ({report['split']})."]
    if report["trained_on"]:
        lines[0] += f" {report['trained_on']:,} more are left out, as a model was trained on them."
    lines += _table(report)
    first, *others = report["models"]
    for its in others:
        title = printable(f"{its['model']} beside {first['model']}")
        lines += ["", title, f"  {_gap(its)}", *_changes(its)]
    lead = report["lead"]
    best, second = printable(report["best"]), printable(lead["over"])
    if lead["may_be_chance"]:
        verdict = f"These rows cannot tell {best} from {second}."
    else:
        verdict = f"{best} is best, ahead of {second}."
    return "\n".join([*lines, "", f"{verdict} {_gap(lead)}"])
