import jax

from tests import support
from tlm_jax.config.schema import STAGE_NAMES
from tlm_jax.network.training import stages


def test_the_stages_follow_the_configs_sections_and_draw_apart():
    options = support.settings("base")
    planned = support.planned_stages(options, support.mesh_for(options, jax.devices()[:1]))
    assert tuple(stage.name for stage in planned) == STAGE_NAMES == tuple(stages.STAGES)
    assert len({stage.seed for stage in planned}) == len(planned)
    shared = [stage.shared for stage in planned]
    assert shared == sorted(shared, reverse=True) and not shared[-1]


def test_the_tasks_mask_rate_and_the_embeddings_dropout_reach_only_their_own_batches():
    keys = {"joint.task_mask_rate": 0.1, "finetune.embedding_dropout": 0.5}
    options = support.settings("base", support.TINY | keys)
    grid = support.mesh_for(options, jax.devices()[:1])
    joint, finetune = support.planned_stages(options, grid)
    rates = {head: source.objective.masking.rate for head, source in joint.sources.items()}
    assert rates == {0: 0.1, None: 0.25}
    rows = joint.sources[None].layout.rows([[list(range(5, 37))]])

    def zeroed(network):
        encoder = network.bind(network.initialise(jax.random.key(0))).encoder
        return (encoder._embed(rows, jax.numpy.uint32(1)).normed == 0).mean()

    assert jax.jit(lambda: zeroed(joint.network))() == 0
    assert 0.4 < jax.jit(lambda: zeroed(finetune.network))() < 0.6
