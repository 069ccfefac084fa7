"""Calibrates a network on dev, so that its confidence is earned, and keeps that in its results."""

import numpy as np

from tlm_jax.model.network import Weights, head_name
from tlm_jax.runs.run_folder import Results
from tlm_jax.scoring import mixing
from tlm_jax.scoring.mixing import NETWORK, Mix
from tlm_jax.scoring.split import Split

RAW = Mix({NETWORK: 1.0})


def fit(outputs_NC: np.ndarray, dev: Split, metric: str) -> Mix:
    """One class is chosen by the differences of the logits, so only several labels need a bias."""
    if not dev.scheme.labels:
        return RAW
    mix = mixing.fit({NETWORK: outputs_NC}, dev, metric)
    return mix if dev.scheme.takes_lists else Mix(mix.weights)


def as_results(mix: Mix) -> Results:
    found: Results = {} if mix == RAW else {"temperature": 1 / mix.weights[NETWORK]}
    return found | ({"offsets": mix.bias} if mix.bias else {})


def folded(weights: Weights, results: Results) -> Weights:
    """Returns a classifier's weights, whose logits are calibrated as its results say."""
    head = weights["heads"][head_name(0)]
    out = {name: array / results["temperature"] for name, array in head["out"].items()}
    out["bias"] = out["bias"] + np.array(results.get("offsets", 0), out["bias"].dtype)
    return weights | {"heads": {head_name(0): head | {"out": out}}}


def for_folded(mix: Mix, results: Results) -> Mix:
    """Returns a mix that gives from the `folded` network what `mix` gives from the raw one."""
    if NETWORK not in mix.weights:
        return mix
    weight = mix.weights[NETWORK] * results.get("temperature", 1.0)
    bias = mix.bias
    if "offsets" in results:
        bias = tuple((bias - weight * np.array(results["offsets"])).tolist())
    return Mix(mix.weights | {NETWORK: weight}, bias, mix.thresholds)
