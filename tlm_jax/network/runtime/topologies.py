"""Machines that can be rented, by name, and stand-ins for their devices."""

import dataclasses
import itertools
import math
import re

from tlm_jax.errors import TlmError
from tlm_jax.network.runtime.hardware import GPUS, TPUS, Chip

Shape = tuple[int, ...]

_FLAT_SHAPES = ((1, 1), (2, 2), (2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16))
_PARTS_OF_A_CUBE = ((2, 2, 1), (2, 2, 2), (2, 2, 4), (2, 4, 4))
_MOST_CHIPS = {"v4": 4096, "v5p": 6144}  # in a slice of the generations with three dimensions
_MOST_GPUS = 16_384


@dataclasses.dataclass(frozen=True)
class StandIn:
    """What JAX's mesh code and ours read of a device, under JAX's names. It computes nothing."""

    id: int
    platform: str
    device_kind: str
    process_index: int
    slice_index: int
    coords: Shape = ()
    core_on_chip: int = 0


def shapes_on_sale(generation: str) -> list[Shape]:
    """The slices of a TPU generation. The large ones of v4 and v5p are cubes of 4 × 4 × 4 chips."""
    if generation not in _MOST_CHIPS:
        return list(_FLAT_SHAPES)
    most = _MOST_CHIPS[generation]
    boxes = itertools.combinations_with_replacement(range(4, most // 16 + 1, 4), 3)
    return [*_PARTS_OF_A_CUBE, *(box for box in boxes if math.prod(box) <= most)]


@dataclasses.dataclass(frozen=True)
class TpuSlices:
    generation: str
    shape: Shape
    slices: int = 1

    @property
    def chip(self) -> Chip:
        return TPUS[self.generation]

    @property
    def name(self) -> str:
        """That of one slice, as libtpu spells it."""
        return f"{self.generation}:{'x'.join(map(str, self.shape))}"

    @property
    def chips(self) -> int:
        return self.slices * math.prod(self.shape)

    @property
    def title(self) -> str:
        return self.name if self.slices == 1 else f"{self.slices} × {self.name}"

    def smaller(self) -> list["TpuSlices"]:
        """The machines of the same chip that have fewer of them, the smallest first."""
        single = [TpuSlices(self.generation, shape) for shape in shapes_on_sale(self.generation)]
        several = [dataclasses.replace(self, slices=count) for count in range(2, self.slices)]
        fewer = (other for other in [*single, *several] if other.chips < self.chips)
        return sorted(fewer, key=lambda other: other.chips)

    @property
    def host_shape(self) -> Shape:
        """The chips of one VM: 2 × 2, but for a flat slice of up to eight, which is one VM."""
        if len(self.shape) == 2 and math.prod(self.shape) <= 8:
            return (*self.shape, 1)
        return min(2, self.shape[0]), min(2, self.shape[1]), 1

    def _check_on_sale(self) -> None:
        shapes = shapes_on_sale(self.generation)
        hosts_fit = all(side % 2 == 0 for side in self.shape[:2]) or self.shape in shapes
        if not hosts_fit or sorted(self.shape) not in map(sorted, shapes):
            examples = ", ".join("x".join(map(str, shape)) for shape in shapes[:8])
            raise TlmError(f"There is no slice {self.name}. Shapes start with {examples}.")

    def stand_ins(self) -> list[StandIn]:
        """Each VM is one process."""
        self._check_on_sale()
        size_x, size_y, size_z = (*self.shape, 1)[:3]
        host_x, host_y, _ = self.host_shape
        hosts = itertools.product(
            range(self.slices), range(size_z), range(0, size_y, host_y), range(0, size_x, host_x)
        )
        kind = self.chip.kinds[0]
        devices: list[StandIn] = []
        for process, (slice_index, z, top, left) in enumerate(hosts):
            for y, x in itertools.product(range(top, top + host_y), range(left, left + host_x)):
                devices.append(StandIn(len(devices), "tpu", kind, process, slice_index, (x, y, z)))
        return devices


@dataclasses.dataclass(frozen=True)
class GpuNodes:
    model: str
    nodes: int
    gpus: int  # in each node

    @property
    def chip(self) -> Chip:
        return GPUS[self.model]

    @property
    def chips(self) -> int:
        return self.nodes * self.gpus

    @property
    def title(self) -> str:
        return f"{self.model.lower()}:{self.nodes}x{self.gpus}"

    def smaller(self) -> list["GpuNodes"]:
        """The machines of the same GPU that have fewer of them, the smallest first."""
        single = [GpuNodes(self.model, 1, gpus) for gpus in (1, 2, 4) if gpus < self.gpus]
        return single + [dataclasses.replace(self, nodes=n) for n in range(1, self.nodes)]

    def stand_ins(self) -> list[StandIn]:
        """Each node is one process. XLA calls a node a slice."""
        kind = self.chip.kinds[0]
        return [
            StandIn(number, "gpu", kind, number // self.gpus, number // self.gpus)
            for number in range(self.nodes * self.gpus)
        ]


Topology = TpuSlices | GpuNodes


def parse(name: str, slices: int = 1) -> Topology:
    """From `v5e:4x4`, `v4:2x2x2` or `h100:NODESxGPUS`."""
    if slices < 1:
        raise TlmError(f"--slices must be at least 1: not {slices}.")
    if match := re.fullmatch(r"(\w+):([1-9]\d*(?:x[1-9]\d*){1,2})", name.lower()):
        kind = match[1]
        shape = tuple(int(side) for side in match[2].split("x"))
        if kind in TPUS:
            return TpuSlices(kind, shape, slices)
        if kind.upper() in GPUS and len(shape) == 2 and math.prod(shape) <= _MOST_GPUS:
            if slices > 1:
                raise TlmError(f"--slices is for TPUs. Give all the nodes in {kind}:NODESxGPUS.")
            return GpuNodes(kind.upper(), nodes=shape[0], gpus=shape[1])
    raise TlmError(
        f"--topology must be like v5e:4x4 or v4:2x2x2, of {', '.join(TPUS)}, or like h100:2x8 for "
        f"2 nodes of 8 GPUs, of {', '.join(GPUS).lower()}: not {name}."
    )
