"""A plan's facts as the table that `tlm plan` prints."""

from collections.abc import Iterator

from tlm_jax.config.schema import STAGE_NAMES
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.study.planning import Facts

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
    compiled = facts["compiled"]
    if not compiled:
        yield "memory", "not known, because no step was compiled"
        return
    peak = compiled["peak_memory_gib"] or f"over {compiled['memory_gib']}"
    outcome = "fits"
    if not compiled["fits"]:
        outcome = "does not fit. Set device.remat, mesh.fsdp or joint.accumulation"
    yield "compiled", f"for {compiled['chips']} chips: {compiled['step']}"
    yield "memory", f"{peak} GiB of each chip's {compiled['memory_gib']}: it {outcome}"


def as_text(facts: Facts) -> str:
    lines = [*_compute(facts), *_disk_and_hours(facts)]
    if facts["mesh"]:
        lines += _layout(facts)
    return "\n".join(f"{heading:<16}{text}" for heading, text in lines)
