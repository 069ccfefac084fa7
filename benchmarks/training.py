"""Our whole step on real input, beside transformers' BertForMaskedLM and the matrix-product peak.

It runs on whatever devices JAX finds, and takes --config.KEY=VALUE flags. PyTorch runs beside a
`bert` config only, on one device, with the same size, batch, dropout and optimiser. It is handed a
ready batch, and shares this process's allocator settings, both of which favour it.
"""

from tlm_jax.network.runtime import allocator

allocator.keep_freed_memory()  # as the main job does

import argparse
import itertools
import sys
import tempfile
import threading
from collections.abc import Callable

import jax
import numpy as np

from benchmarks import timing
from tlm_jax.config import loading, settling
from tlm_jax.jobs import setting_up
from tlm_jax.jobs.workdirs import Workdir
from tlm_jax.model.runs.run import Run
from tlm_jax.network.runtime import devices, hardware
from tlm_jax.network.spec import Spec
from tlm_jax.network.training import feeding, stages
from tlm_jax.network.training.stages import Stage
from tlm_jax.network.training.step import Stepper
from tlm_jax.records.packing import Rows
from tlm_jax.records.store import Records


def our_steps(stage: Stage, records: Records, steps: int) -> Callable[[], None]:
    mesh = stage.network.execution.mesh
    stepper = Stepper(stage.network, stage.options, mesh)
    key = np.zeros(2, np.uint32)
    state = stepper.start(key, {})
    streams = feeding.open_streams(stage, records)
    feeds = enumerate(feeding.feeds(stage, streams, mesh, threading.Event(), 0))

    def run() -> None:
        nonlocal state
        for number, (objective, batch, stop_B) in itertools.islice(feeds, steps):
            state, _ = stepper.step(objective, state, batch, stop_B, key, np.int32(number))
        jax.block_until_ready(state)

    return run


def torch_steps(
    spec: Spec, records: Records, rows: Rows, rate: float, steps: int, mode: str
) -> Callable[[], None]:
    import torch
    import transformers

    from tlm_jax.model.huggingface import hf_config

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
            inputs = tokens.masked_fill(masked, records.vocabulary.mask)
            labels = tokens.masked_fill(~masked, -100)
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
    parser.add_argument("--trace", help="a folder for a profile of one round of our steps")
    overrides, arguments = loading.split_overrides(sys.argv[1:])
    flags = parser.parse_args(arguments)
    external = {"joint.external_only": True, "joint.steps": (flags.rounds + 2) * flags.steps}
    settings = settling.settled(loading.load_settings(flags.config, overrides | external))
    records = Records(flags.records)
    devices.prepare()
    with tempfile.TemporaryDirectory() as folder:  # a trainer belongs to a run
        Run.start(folder, {}, settings)
        trainer = setting_up.trainer_for(settings, None, records, Workdir(folder, settings), None)
    settings = trainer.settings
    setup = trainer.setup
    mesh = setup.execution.mesh
    stage = stages.of(settings, setup)[0]
    spec = setup.spec
    size = settings.joint.batch_size
    length = settings.rows.external_length
    contenders = {"ours": our_steps(stage, records, flags.steps)}
    for mode in flags.torch if spec.arch == "bert" else ():
        rows = feeding.open_streams(stage, records)[None].batch(range(size)).rows
        rate = settings.joint.mask_rate
        contenders[f"PyTorch, {mode}"] = torch_steps(spec, records, rows, rate, flags.steps, mode)
    timing.take_turns(contenders, 1)  # compiles

    peaks = []
    others = {"peak": lambda: peaks.append(hardware.peak_flops(mesh, setup.execution.dtype))}
    seconds = timing.take_turns(contenders | others, flags.rounds)
    peak = float(np.median(peaks))
    print(
        f"{spec.arch}, {spec.layers} × {spec.width}, batch {size} × {length}, "
        f"on {mesh.size} × {mesh.devices.flat[0].device_kind}, {setup.execution.kernel} attention"
    )
    timing.print_header("work", "tokens a second", "ours over it")
    for name in contenders:
        speed = flags.steps * size * length / seconds[name]
        timing.print_row([name, f"{speed:,.0f}", f"{seconds[name] / seconds['ours']:.2f}×"])
    a_row = stage.sources[None].objective.flops_a_row(stage.network, length)
    done = flags.steps * size * a_row / seconds["ours"]
    print(f"{done / 1e9:,.0f} GFLOP/s: {done / peak:.0%} of the peak, {peak / 1e9:,.0f}")
    if flags.trace:
        with jax.profiler.trace(flags.trace, create_perfetto_trace=True):
            contenders["ours"]()


if __name__ == "__main__":
    main()
