import functools

import jax
import numpy as np
import optax
import pytest

from tests import models, support
from tests.support import mesh_for
from tlm_jax import TlmError
from tlm_jax.network.runtime import devices, mesh
from tlm_jax.network.spec import Execution
from tlm_jax.network.training import optimizer
from tlm_jax.network.training.objective import JointObjective, TaskObjective
from tlm_jax.network.training.step import Stepper, gradients
from tlm_jax.records.packing import Layout

CUBE = (("mesh.fsdp", 2), ("mesh.tensor", 2))
BATCH = models.batch_of(
    models.random_examples(8, 30), 32, False
)  # rows differ in their mask counts
KEY = np.zeros(2, np.uint32)


def settings(*overrides):
    return support.settings("base", support.TINY | dict(overrides))


@functools.cache
def two_steps(arch, count, *overrides):
    # With Adam's usual epsilon, the update of a weight with no gradient is the sign of rounding.
    options = settings(
        ("joint.epsilon", 1e-3),
        ("joint.optimizer", "adamw" if arch == "bert" else "muon"),
        *overrides,
    )
    grid = mesh_for(options, jax.devices()[:count])
    stepper = Stepper(models.network(arch, Execution(mesh=grid)), options.joint, grid)
    state = first = stepper.start(KEY, {})
    batch, stop = mesh.put_rows((BATCH, np.zeros(8, bool)), grid, 8)
    for number in range(2):
        state, metrics = stepper.step(
            JointObjective(models.TASK, models.MASKING, 2.0),
            state,
            batch,
            stop,
            KEY,
            np.int32(number),
        )
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(first.weights))  # donated
    return state, metrics


@pytest.mark.parametrize("arch", ["bert", "modern"])
@pytest.mark.parametrize(
    ("count", "overrides"), [(8, CUBE), (2, (("joint.accumulation", 4),))], ids=["cube", "passes"]
)
def test_meshes_and_accumulation_give_the_same_updates(arch, count, overrides):
    (state, metrics), (wanted_state, wanted) = (
        two_steps(arch, count, *overrides),
        two_steps(arch, 1),
    )
    models.assert_trees_close(metrics, wanted, 2e-6)
    models.assert_trees_close(state.weights, wanted_state.weights, 2e-6)


@pytest.mark.parametrize(
    "objective",
    [JointObjective(models.TASK, models.MASKING, 2.0), TaskObjective(models.TASK, adversarial=0.1)],
    ids=["joint", "adversarial"],
)
def test_empty_rows_change_neither_masks_nor_dropout_nor_gradients(objective):
    net = models.network("bert", layers=1, dropout=0.2)
    weights = models.random_weights(net)
    empty = Layout(32, False, 0, models.SEP, models.SCHEME).blank(4)
    padded = jax.tree.map(lambda *parts: np.concatenate(parts), BATCH, empty)

    @functools.partial(jax.jit, static_argnums=1)
    def compute(batch, empty_rows):
        return gradients(
            net, objective, weights, batch, KEY, models.LAST_STEP, 2, empty_rows=empty_rows
        )

    models.assert_trees_close(compute(padded, 4), compute(BATCH, 0), 2e-6)


def test_weights_and_optimiser_state_really_are_sharded():
    state, _ = two_steps("modern", 8, *CUBE)
    matrices = [leaf for leaf in jax.tree.leaves(state) if leaf.ndim == 3 or leaf.shape == (50, 16)]
    assert (
        len(matrices) == 7 * 2 + 3
    )  # with Muon's momentum, and the embedding with Adam's two moments
    assert all(
        shard.data.size * 4 == leaf.size for leaf in matrices for shard in leaf.addressable_shards
    )


def test_muon_takes_only_the_layers_matrices_and_norms_are_not_decayed():
    stage = settings(("joint.weight_decay", 0.01)).joint
    stepper = Stepper(models.network("bert"), stage, mesh.data_parallel(jax.devices()[:1]))
    weights = models.random_weights(stepper.network)
    update = jax.jit(
        lambda grads: stepper._optimizer.update(grads, stepper._optimizer.init(weights), weights)[0]
    )
    for path, change in jax.tree.leaves_with_path(update(jax.tree.map(np.zeros_like, weights))):
        assert change.any() == (path[-1].key in ("kernel", "embedding")), path
    encoder = update(models.random_weights(stepper.network, 1))["encoder"]
    singular = np.linalg.svd(encoder["layers"]["up"]["kernel"], compute_uv=False)
    assert (singular.min(1) / singular.max(1) > 0.5).all()  # nearly orthogonal, layer by layer
    assert (
        np.abs(encoder["tokens"]["embedding"]).std()
        < 0.01 * np.abs(encoder["tokens"]["embedding"]).mean()
    )  # Adam's signs


@pytest.mark.parametrize(("steps", "least"), [(3, 0.8), (5, 0.97)])
def test_muons_update_points_where_an_exact_svd_does(steps, least):
    stage = settings(("joint.muon_steps", steps), ("joint.weight_decay", 0)).joint
    rule = optimizer.build(stage, mesh.data_parallel(jax.devices()[:1]))
    draw = np.random.default_rng(0)
    left, right = (np.linalg.qr(draw.normal(size=(n, 16)))[0] for n in (16, 24))
    slope = (left * np.geomspace(1, 0.01, 16)) @ right.T
    grads = {"encoder": {"layers": {"up": {"kernel": slope[None].astype(np.float32)}}}}
    (update,) = jax.tree.leaves(jax.jit(rule.update)(grads, rule.init(grads), grads)[0])
    cosine = -np.vdot(update, left @ right.T) / np.linalg.norm(update) / 4
    assert cosine > least  # the slope's own is 0.63


@pytest.mark.parametrize("centre", [False, True])
def test_adamw_is_optaxs_but_for_the_mean_of_the_embeddings_updates(centre):
    stage = settings(
        *{"joint.optimizer": "adamw", "joint.beta2": 0.5, "joint.weight_decay": 0}.items(),
        *{"joint.clip_norm": 0, "joint.warmup": 0.04, "joint.centre_embeddings": centre}.items(),
    ).joint
    first, second = (models.random_weights(models.network("bert"), seed) for seed in (0, 1))

    @functools.partial(jax.jit, static_argnums=0)
    def second_update(rule):
        return rule.update(second, rule.update(first, rule.init(first), first)[1], first)[0]

    wanted = second_update(optax.adam(stage.learning_rate, b2=0.5))
    tokens = wanted["encoder"]["tokens"]
    tokens["embedding"] -= centre * tokens["embedding"].mean(0)
    ours = optimizer.build(stage, mesh.data_parallel(jax.devices()[:1]))
    models.assert_trees_close(second_update(ours), wanted, 1e-7)


def test_open_axes_take_the_devices_that_are_left():
    assert list(mesh_for(settings(), jax.devices()).shape.values()) == [8, 1, 1]
    assert list(
        mesh_for(settings(("mesh.fsdp", -1), ("mesh.tensor", 2)), jax.devices()).shape.values()
    ) == [1, 4, 2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([("mesh.fsdp", 3)], "mesh.fsdp=3.* does not fit the 8 devices"),
        ([("mesh.data", 16)], "mesh.data=16.* does not fit"),
    ],
)
def test_a_mesh_that_does_not_fit_is_refused_by_key(overrides, message):
    with pytest.raises(TlmError, match=message):
        mesh_for(settings(*overrides), jax.devices())


@pytest.mark.parametrize("platform", ["tpu", "gpu", "accelerator"])
def test_a_missing_accelerator_is_an_error(platform):
    with pytest.raises(TlmError, match=f"device.platform is {platform}, but JAX finds only a CPU"):
        devices.find(settings(("device.platform", platform)).device)


@pytest.mark.parametrize(
    ("kernel", "message"), [("splash", "multiples of 128"), ("cudnn", "cuDNN refuses it")]
)
def test_a_kernel_that_cannot_be_used_says_why(kernel, message):
    options = settings(("device.attention", kernel), ("device.dtype", "bfloat16")).device
    with pytest.raises(TlmError, match=message):
        devices.choose_execution(
            options, models.network("modern").spec, mesh.data_parallel(jax.devices()), [64]
        )
