"""A plan's facts as the table that `tlm plan` prints."""

from collections.abc import Iterator

from tlm_jax.config.schema import STAGE_NAMES
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.study.planning import USABLE_MEMORY, Facts

Line = tuple[str, str]  # a heading, which is empty where the one before goes on, and its text


def _compute(facts: Facts) -> Iterator[Line]:
    yield (
        "parameters",
        f"{facts['parameters']:,}, with a vocabulary of {facts['vocabulary_size']:,}",
    )
    yield "tokens", f"{facts['tokens']:,}, of which {facts['joint_tokens']:,} in the joint stage"
    first, *later = (f"{name}_flops" for name in STAGE_NAMES)
    yield first, f"{facts[first]:.3g} (6 × parameters × tokens)"
    for name, total in facts["pretraining_flops"].items():
        yield "", f"{facts[first] / total:.3g} of {name}'s {total:.3g}"
    for key in later:
        yield key, f"{facts[key]:.3g}"


def _disk_and_hours(facts: Facts) -> Iterator[Line]:
    disk = {name: f"{size / 1e9:.3g} GB" for name, size in facts["disk_bytes"].items()}
    yield "disk", f"up to {disk['checkpoints']} of checkpoints ({disk['one_checkpoint']} each)"
    yield "", f"the run can read about {disk['records_read']} of records, if there are so many"
    yield "hours", f"an estimate, at an assumed {facts['utilisation']:.0%} of peak bfloat16 speed"
    for name, hours in facts["hours"].items():
        yield "", f"{hours:.3g} on {name}"
    if facts["cost"] is not None:
        yield "cost", f"{facts['cost']:,.2f} for those hours, without installing and compiling"


def _layout(facts: Facts) -> Iterator[Line]:
    yield "mesh", meshes.describe(facts["mesh"])
    for stage, count in facts["empty_rows"].items():
        if count:
            yield "", f"each {stage} batch gets {count} empty rows, to fill the chips"


def _verdict(fits: bool) -> str:
    return "fits" if fits else "does not fit. Set device.remat, mesh.fsdp or joint.accumulation"


def _memory(facts: Facts) -> Iterator[Line]:
    estimate = facts["estimated_memory_bytes"]
    text = f"an estimated {estimate / 2**30:.3g} GiB"
    if not (chip := facts["chip_memory_bytes"]):
        yield "memory", f"{text}, on one device"
        return
    is_close = USABLE_MEMORY * chip < estimate <= chip
    verdict = "may only just fit" if is_close else _verdict(estimate <= chip)
    yield "memory", f"{text} of each chip's {chip >> 30}: it {verdict}"
    if compiled := facts["compiled"]:
        peak = compiled["peak_memory_gib"] or f"over {compiled['memory_gib']}"
        yield "compiled", f"for {compiled['chips']} chips: {compiled['step']}"
        yield "", f"the compiler finds {peak} GiB: it {_verdict(compiled['fits'])}"
    if smaller := facts["smaller"]:
        ((name, hours),) = smaller["hours"].items()
        memory = smaller["estimated_memory_bytes"] / 2**30
        cost = "" if smaller["cost"] is None else f", and a cost of {smaller['cost']:,.2f}"
        yield "smaller", f"{name} would do: {memory:.3g} GiB a chip, {hours:.3g} hours{cost}"


def as_text(facts: Facts) -> str:
    layout = _layout(facts) if facts["mesh"] else ()
    lines = [*_compute(facts), *_disk_and_hours(facts), *layout, *_memory(facts)]
    return "\n".join(f"{heading:<16}{text}" for heading, text in lines)
