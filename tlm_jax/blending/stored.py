"""The files that a run of `fit` has beside its network."""

import dataclasses
import io
from collections.abc import Mapping

import numpy as np

from tlm_jax import kinds
from tlm_jax.errors import TlmError
from tlm_jax.io import artifacts, storage
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.readers import model_files
from tlm_jax.runs import run_folder
from tlm_jax.scoring.mixing import Mix
from tlm_jax.training.trained import Origin

_VERSION = 2  # `bias` may have a number for each label


@dataclasses.dataclass(frozen=True)
class Blend:
    """What `fit` kept, in the RUN `run`. It describes the task too, as there may be no network."""

    run: str
    scheme: Scheme
    origin: Origin
    mix: Mix

    def save(self, members: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        """`members` has the arrays of each that is no network."""
        for name, arrays in members.items():
            with storage.writing(f"{self.run}/{run_folder.member_file(name)}") as file:
                np.savez(file, allow_pickle=False, **arrays)
        fields = {
            "format_version": _VERSION,
            "scheme": self.scheme.to_json(),
            "origin": dataclasses.asdict(self.origin),
            **dataclasses.asdict(self.mix),
        }
        storage.write_json(f"{self.run}/{run_folder.BLEND_FILE}", fields)

    def arrays_of(self, member: str) -> dict[str, np.ndarray]:
        data = run_folder.read(self.run, run_folder.member_file(member))
        return dict(np.load(io.BytesIO(data), allow_pickle=False))


def find(source: str) -> Blend | None:
    """That of a finished run of `fit`. A checkpoint, and any other model, has none."""
    if model_files.is_hub_id(source):
        return None
    where = model_files.locate(source)
    if where.stage or artifacts.kind_of(where.folder) != run_folder.FORMAT.kind:
        return None
    folder = artifacts.load(where.folder, run_folder.FORMAT, finished=False)
    if "choice" not in folder.counts:
        return None
    path = f"{folder.path}/{run_folder.BLEND_FILE}"
    fields = folder.read_json(run_folder.BLEND_FILE)
    with storage.expecting_keys(path):
        if fields["format_version"] > _VERSION:
            raise TlmError(f"{path} has a newer format. Upgrade tlm-jax.")
        mix = Mix(fields["weights"], fields["bias"], tuple(fields["thresholds"]))
        return Blend(
            folder.path, kinds.from_json(fields["scheme"]), Origin(**fields["origin"]), mix
        )
