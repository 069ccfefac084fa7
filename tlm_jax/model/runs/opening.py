"""Opens the model of a RUN: the one that was scored, or one of its checkpoints."""

from tlm_jax import kinds
from tlm_jax.model import mixing
from tlm_jax.model.familiarity import Familiarity
from tlm_jax.model.member import NETWORK
from tlm_jax.model.mixing import Mix
from tlm_jax.model.model import Model
from tlm_jax.model.network import TrainedNetwork
from tlm_jax.model.runs.description import Description
from tlm_jax.model.runs.run import BLEND_FILE, Run
from tlm_jax.model.scoring.split import Origin
from tlm_jax.network.training import stages
from tlm_jax.records import stored_vocabulary
from tlm_jax.store import migrations, storage


def of_checkpoint(source: str, run: Run, stage: str, step: int) -> Model:
    """Returns a model of one member, which is calibrated if it is the run's best checkpoint."""
    stored = Description.load(run)
    results = run.results
    if stage != stages.LAST or step != results.get("best_step"):
        results = {}
    network = TrainedNetwork.of_checkpoint(run, stage, step)
    reads_windows = network.windows and not all(scheme.paired for scheme in stored.schemes)
    return Model(
        source,
        stored.schemes,
        stored_vocabulary.load(run.folder, stored.vocabulary),
        {NETWORK: network},
        mixing.of_network(results),
        stored.origins[0],
        run,
        run.config,
        results,
        stored.limit if reads_windows else stored.length,
    )


def of_blend(source: str, run: Run) -> Model:
    """Returns what a run with several candidates has kept."""
    path = f"{run.path}/{BLEND_FILE}"
    results = run.results
    fields = run.read_json(BLEND_FILE)
    with storage.expecting_keys(path):
        fields = migrations.of_file(path, fields | {"results": results})
        mix = Mix(fields["weights"], fields["bias"], tuple(fields["thresholds"]))
        schemes = (kinds.from_json(fields["scheme"]),)
        origin = Origin.from_json(fields["origin"])
        tokenizer_hash = fields["vocabulary"]
        limit = fields["limit"]
        familiarity = Familiarity.from_json(fields.get("familiarity"))
    if results["stages"]:
        tokenizer_hash = Description.load(run).vocabulary
    tokenizer = stored_vocabulary.load(run.folder, tokenizer_hash) if tokenizer_hash else None
    return Model(
        source, schemes, tokenizer, {}, mix, origin, run, run.config, results, limit, familiarity
    )
