"""Weighs the members' outputs, and chooses between their blend and each of them alone.

The weights minimise the loss on dev, which calibrates the probabilities too. They are held near a
default, from which only enough rows can move them.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from tlm_jax.config.schema import Settings
from tlm_jax.kinds.numpy_losses import PARTS
from tlm_jax.kinds.scheme import Array, Scheme
from tlm_jax.model import span_mixing
from tlm_jax.model.member import BASELINE, CRF, LINEAR, NETWORK, VECTORS
from tlm_jax.model.scoring.split import Split

Outputs = Mapping[str, Array]  # [N, C] or `TagScores` for each member, by name

BLEND = "blend"

ENOUGH_ROWS = 300  # of dev. With fewer, a score is too much chance to choose by.
_DEFAULT_WEIGHTS = {LINEAR: 0.7, VECTORS: 0.7}  # in a blend
_WEIGHT_OF_OTHERS = 0.3  # which they share. Their logits are larger.
_SPREAD = 0.5  # how far a weight is expected to be from its default
_OFFSET_SPREAD = 1.0  # and how far a label's offset, in logits
_MAX_CELLS = 1_000_000  # rows × classes that the weights are fitted on


@dataclasses.dataclass(frozen=True)
class Mix:
    """`Σ weights[member] × its outputs + bias`, and the thresholds that a decision takes.

    With several labels, `bias` has a number for each. With spans it has one for each tag, and
    `thresholds` has the slope and the offset that calibrate a confidence.
    """

    weights: dict[str, float]
    bias: float | tuple[float, ...] = 0.0
    thresholds: tuple[float, ...] = ()

    def outputs(self, members: Outputs) -> Array:
        weighted = [w * members[name].astype(np.float64) for name, w in self.weights.items()]
        return functools.reduce(operator.add, weighted) + self.bias

    def guess(self, scheme: Scheme, members: Outputs) -> np.ndarray:
        return scheme.with_thresholds(self.thresholds).guess(scheme.readings(self.outputs(members)))


RAW = Mix({NETWORK: 1.0})  # a network that is not calibrated


def as_results(network: Mix) -> dict[str, Any]:
    """Returns how `results.json` holds the mix of the network alone, but for its thresholds."""
    found = {} if network == RAW else {"temperature": 1 / network.weights[NETWORK]}
    return found | ({"offsets": network.bias} if network.bias else {})


def of_network(results: Mapping[str, Any]) -> Mix:
    """Returns the mix of a run's network alone, from its results."""
    thresholds = (results.get("network") or results).get("thresholds", ())
    weight = 1 / results.get("temperature", 1.0)
    return Mix({NETWORK: weight}, results.get("offsets", 0.0), tuple(thresholds))


def _default_weights(names: list[str]) -> list[float]:
    if len(names) == 1:
        return [1.0]
    others = [name for name in names if name not in _DEFAULT_WEIGHTS]
    return [_DEFAULT_WEIGHTS.get(name) or _WEIGHT_OF_OTHERS / len(others) for name in names]


def _weighed(members: Outputs, dev: Split) -> Mix:
    from scipy import optimize  # slow to import

    names = list(members)
    rows = dev.judging[:: math.ceil(len(dev.judging) * dev.scheme.outputs / _MAX_CELLS)]
    dev = dev.take(rows)
    members = {name: outputs[rows][dev.learnable] for name, outputs in members.items()}
    defaults = np.array([*_default_weights(names), 0.0])

    labels = dev.scheme.outputs if dev.scheme.takes_lists else 1  # whose loss is a mean over them

    def mix_of(values: np.ndarray) -> Mix:
        *weights, bias = values.tolist()
        return Mix(dict(zip(names, weights, strict=True)), bias)

    def loss(values: np.ndarray) -> float:
        losses = dev.scheme.losses(PARTS, mix_of(values).outputs(members), dev.targets, ())
        moves = values - defaults
        if names == [NETWORK]:  # it is a temperature, which is as likely to double as to halve
            moves[0] = np.log(values[0])
        return (labels * losses.sum() + ((moves / _SPREAD) ** 2).sum() / 2) / len(dev)

    # The linear model keeps some weight, or on a dev that it fails every text would tie.
    bounds = [(0.01 if len(names) == 1 or name == LINEAR else 0, None) for name in names]
    mix = mix_of(optimize.minimize(loss, defaults, bounds=[*bounds, (None, None)]).x)
    is_one_of_many = dev.scheme.labels and not dev.scheme.takes_lists  # which no bias can change
    return Mix(mix.weights) if is_one_of_many else mix


def score(mix: Mix, members: Outputs, split: Split, metric: str) -> float:
    """Returns the score that choices go by."""
    return split.scores(mix.guess(split.scheme, members), split.judging)[metric]


def with_thresholds(mix: Mix, members: Outputs, dev: Split, metric: str) -> Mix:
    """Returns the mix with those that score best, in a kind that decides by any."""
    readings = dev.scheme.readings(mix.outputs(members))
    choices = dev.scheme.threshold_choices(dev.truth[dev.judging], readings[dev.judging])
    mixes = [dataclasses.replace(mix, thresholds=tuple(choice)) for choice in choices]
    return max(mixes, key=lambda mix: score(mix, members, dev, metric), default=mix)


def _with_offsets(mix: Mix, members: Outputs, dev: Split) -> Mix:
    """Shifts each label's logit until its probabilities add up to its rows.

    Training weighs rare labels up, so theirs are too high. The thresholds move along, and no
    decision changes.
    """
    from scipy import optimize, special  # slow to import

    logits_NC = mix.outputs(members)[dev.judging]
    rows_C = dev.truth[dev.judging, : dev.scheme.outputs].sum(0)

    def excess(offset: float, label: int) -> float:
        expected = special.expit(logits_NC[:, label] + offset).sum()
        return expected - rows_C[label] + offset / _OFFSET_SPREAD**2

    reach = (len(logits_NC) + 1) * _OFFSET_SPREAD**2
    offsets = np.array([optimize.brentq(excess, -reach, reach, (c,)) for c in range(len(rows_C))])
    thresholds = special.expit(special.logit(mix.thresholds) + offsets)
    return Mix(mix.weights, tuple((mix.bias + offsets).tolist()), tuple(thresholds.tolist()))


def fit(members: Outputs, dev: Split, metric: str) -> Mix:
    if dev.scheme.marks_spans:
        return Mix(*span_mixing.fit(members, dev))
    mix = with_thresholds(_weighed(members, dev), members, dev, metric)
    return _with_offsets(mix, members, dev) if mix.thresholds else mix


def for_checkpoint(members: Outputs, dev: Split, metric: str) -> Mix:
    """Returns the mix that a checkpoint is judged with: only what can change a decision."""
    if dev.scheme.marks_spans:
        return fit(members, dev, metric)
    return with_thresholds(RAW, members, dev, metric)


def score_alone(outputs_NC: np.ndarray, dev: Split, metric: str) -> float:
    """Returns the score on dev of one member, once it is fitted there."""
    members = {LINEAR: outputs_NC}
    return score(fit(members, dev, metric), members, dev, metric)


def candidates(members: Outputs, dev: Split, metric: str, settings: Settings) -> dict[str, Mix]:
    """Returns the mix of each member alone, and last that of their blend if one is asked for."""
    mixes = {name: fit({name: outputs}, dev, metric) for name, outputs in members.items()}
    if NETWORK in mixes and not settings.finetune.calibrate:
        mixes[NETWORK] = RAW
    own = {name: outputs for name, outputs in members.items() if name != BASELINE}
    if settings.blend and len(own) > 1:
        mixes[BLEND] = fit(own, dev, metric)
    return mixes


def dev_scores(
    mixes: Mapping[str, Mix], members: Outputs, dev: Split, metric: str
) -> dict[str, float]:
    """Returns the score of each candidate that may be kept."""
    names = [name for name in mixes if name != BASELINE]
    return {name: score(mixes[name], members, dev, metric) for name in names}


def size_of(dev: Split) -> int:
    """Returns how many things a score on dev counts: its rows, or its spans if those are more."""
    rows = dev.counted
    return len(dev.scheme.decisions([dev.truth[rows]], dev.classes)[0])


def choose(dev_scores: Mapping[str, float], dev_rows: int) -> str:
    """Returns the name of the candidate to keep, which with no blend among them is the last.

    The blend wins a tie. A small dev chooses only between the two safe ones: the blend, and the
    linear model or the CRF.
    """
    if BLEND not in dev_scores:
        return list(dev_scores)[-1]
    blend_first = list(reversed(list(dev_scores)))
    if dev_rows < ENOUGH_ROWS:
        blend_first = [name for name in blend_first if name in (BLEND, LINEAR, CRF)]
    return max(blend_first, key=dev_scores.__getitem__)
