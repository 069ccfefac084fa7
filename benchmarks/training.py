"""Our whole step on real input, beside transformers' BertForMaskedLM and the matrix-product peak.

It runs on whatever devices JAX finds, and takes --config.KEY=VALUE flags. PyTorch runs beside a
`bert` config only, on one device, with the same size, batch, dropout and optimiser. It is handed a
ready batch, and shares this process's allocator settings, both of which favour it.
"""

from tlm_jax.runtime import allocator

allocator.keep_freed_memory()  # as the main job does

import argparse
import itertools
import sys
from collections.abc import Callable

import jax
import numpy as np

from benchmarks import timing
from tlm_jax.config import checking, loading
from tlm_jax.config.schema import Settings
from tlm_jax.io import runners
from tlm_jax.model import flops
from tlm_jax.model.network import Network
from tlm_jax.model.spec import Spec
from tlm_jax.records import streams
from tlm_jax.records.packing import Layout, Rows
from tlm_jax.records.store import Records
from tlm_jax.runtime import devices, hardware
from tlm_jax.runtime import mesh as meshes
from tlm_jax.training.masking import Masking
from tlm_jax.training.objective import Objective
from tlm_jax.training.step import Stepper


def our_steps(
    settings: Settings, network: Network, stream: streams.Stream, masking: Masking, steps: int
) -> Callable[[], None]:
    mesh, size, key = network.execution.mesh, settings.joint.batch_size, np.zeros(2, np.uint32)
    stepper = Stepper(network, settings.joint, mesh)
    state = stepper.start(key, {})

    def feed(step: int) -> tuple[object, ...]:
        batch = stream.batch(range(step * size, (step + 1) * size)), np.zeros(size, bool)
        return *meshes.put_rows(batch, mesh, size), key, np.int32(step)

    inputs = runners.map_threads(feed, itertools.count(), 1, ahead=2)

    def run() -> None:
        nonlocal state
        for arguments in itertools.islice(inputs, steps):
            state, _ = stepper.step(Objective(None, masking), state, *arguments)
        jax.block_until_ready(state)

    return run


def torch_steps(
    spec: Spec, records: Records, rows: Rows, rate: float, steps: int, mode: str
) -> Callable[[], None]:
    import torch
    import transformers

    from tlm_jax.huggingface import hf_config

    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = transformers.BertConfig(**hf_config.write(spec, records.vocabulary, None))
    model = transformers.BertForMaskedLM(config).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, eps=1e-6, fused=True)
    forward = torch.compile(model) if mode == "compiled" else model
    tokens, present = (
        torch.tensor(x, device=device).long() for x in (rows.tokens, rows.segments > 0)
    )

    def run() -> None:
        for _ in range(steps):
            masked = (torch.rand(tokens.shape, device=device) < rate) & (present > 0)
            inputs, labels = (
                tokens.masked_fill(masked, records.vocabulary.mask),
                tokens.masked_fill(~masked, -100),
            )
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                loss = forward(input_ids=inputs, attention_mask=present, labels=labels).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--records", required=True, help="RECORDS written with that config")
    parser.add_argument("--steps", type=int, default=4, help="in a round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--torch", nargs="*", choices=("eager", "compiled"), default=["eager", "compiled"]
    )
    overrides, arguments = loading.split_overrides(sys.argv[1:])
    flags = parser.parse_args(arguments)
    settings, records = (
        checking.freeze(loading.load_config(flags.config, overrides)),
        Records(flags.records),
    )
    devices.prepare()
    devices.split_cpu(settings)
    mesh, tokens = meshes.build(settings, devices.find(settings.device)), records.vocabulary
    size, length, rate = (
        settings.joint.batch_size,
        settings.rows.external_length,
        settings.joint.mask_rate,
    )
    spec = Spec.of(settings, tokens.size)
    execution, _ = devices.choose_execution(settings.device, spec, mesh, [length])
    stream = streams.stream(
        records.external, Layout(length, settings.rows.packed, tokens.pad, tokens.sep), (0,)
    )
    masking = Masking(rate, tokens.size, tokens.mask, tokens.special)
    contenders = {
        "ours": our_steps(
            settings, Network(spec, (), True, execution), stream, masking, flags.steps
        )
    }
    for mode in flags.torch if spec.is_bert else ():
        rows = stream.batch(range(size)).rows
        contenders[f"PyTorch, {mode}"] = torch_steps(spec, records, rows, rate, flags.steps, mode)
    timing.take_turns(contenders, 1)  # compiles

    peaks = []
    others = {"peak": lambda: peaks.append(hardware.measure_peak(mesh, execution.dtype))}
    seconds, peak = timing.take_turns(contenders | others, flags.rounds), float(np.median(peaks))
    print(
        f"{spec.arch}, {spec.layers} × {spec.width}, batch {size} × {length}, "
        f"on {mesh.size} × {mesh.devices.flat[0].device_kind}"
    )
    timing.print_header("work", "tokens a second", "ours over it")
    for name in contenders:
        speed = flags.steps * size * length / seconds[name]
        timing.print_row([name, f"{speed:,.0f}", f"{seconds[name] / seconds['ours']:.2f}×"])
    a_row = flops.model_flops_a_row(spec, execution, length, rate, mlm_only=True)
    done = flags.steps * size * a_row / seconds["ours"]
    print(f"{done / 1e9:,.0f} GFLOP/s: {done / peak:.0%} of the measured peak, {peak / 1e9:,.0f}")


if __name__ == "__main__":
    main()
