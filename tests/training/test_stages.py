import jax

from tests import support
from tlm_jax.config.schema import STAGE_NAMES
from tlm_jax.training import stages


def test_the_stages_follow_the_configs_sections_and_draw_apart():
    options = support.settings("cpu")
    planned = support.planned_stages(options, support.mesh_for(options, jax.devices()[:1]))
    assert tuple(stage.name for stage in planned) == STAGE_NAMES == tuple(stages.STAGES)
    assert len({stage.seed for stage in planned}) == len(planned)
    shared = [stage.shared for stage in planned]
    assert shared == sorted(shared, reverse=True) and not shared[-1]
