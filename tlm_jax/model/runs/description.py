"""`model.json`: all that is needed, beside a checkpoint, to rebuild a run's network."""

import dataclasses
from typing import Self

from tlm_jax import kinds
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.runs.run import MODEL_FILE, Run
from tlm_jax.model.scoring.split import Origin
from tlm_jax.network.spec import Spec
from tlm_jax.store import storage


@dataclasses.dataclass(frozen=True)
class Description:
    """
    Attributes:
        length: that of a task's rows.
        vocabulary: the tokenizer's hash.
        limit: the most tokens that windows cover. Format 4 and lower had no limit.
    """

    spec: Spec
    schemes: tuple[Scheme, ...]
    length: int
    vocabulary: str
    origins: tuple[Origin, ...]
    limit: int | None

    def save(self, run: Run) -> None:
        fields = dataclasses.asdict(self) | {"schemes": [s.to_json() for s in self.schemes]}
        run.write(MODEL_FILE, storage.json_bytes(fields))

    @classmethod
    def load(cls, run: Run) -> Self:
        fields = run.read_json(MODEL_FILE)
        with storage.expecting_keys(f"{run.path}/{MODEL_FILE}"):
            schemes = tuple(map(kinds.from_json, fields["schemes"]))
            origins = tuple(map(Origin.from_json, fields["origins"]))
            spec = Spec.from_json(fields["spec"])
            return cls(
                spec, schemes, fields["length"], fields["vocabulary"], origins, fields.get("limit")
            )
