"""The one table of migrations: how what an older format stored is read in today's terms.

A step takes the content of one version and returns that of the next. The files stay as they are.
"""

from collections.abc import Callable, Mapping
from typing import Any

from tlm_jax.errors import TlmError

Content = dict[str, Any]
Step = Callable[[Content], Content]

# For each version of a RUN, the config keys that the next one added, with the values that do what
# was done before there were such keys. A stage that is added needs only its `steps`, as 0.
_ADDED_AFTER: dict[int, Content] = {
    2: {
        "task.missing_labels": "auto",
        "task.reader_version": 1,
        "task.class_weight_power": 1.0,
        "selection.max_queries": 0,
        "vectors.size": 0,
        "vectors.free_pieces": 4096,
        "model.local_layers": 0,
        "model.window": 64,
        "rows.windows": False,
        "joint.muon_steps": 5,
        "joint.task_mask_rate": None,
        "joint.softmax": "vocabulary",
        "finetune.muon_steps": 5,
        "finetune.embedding_dropout": 0.0,
        "finetune.keep_classes": False,
        "finetune.calibrate": False,
    },
    3: {"task.balance_labels": False},
    4: {
        "minutes": None,
        "blend": False,
        "shape_by_minutes": False,
        "few_rows": 0,
        "vocabulary.prompt": "",
        "vectors.selected_mb": 0.0,
        "finetune.passes": 0.0,
        "task.more": [],
        "task.group_column": "",
        "task.date_column": "",
        "task.weight_column": "",
    },
}
ADDED_KEYS = {key: value for added in _ADDED_AFTER.values() for key, value in added.items()}


def _with_added_keys(version: int) -> Step:
    return lambda settings: _ADDED_AFTER[version] | settings


def _with_rules(content: Content, prefix: str = "") -> Content:
    """Renames `reader_version`, which a user could set, to the `rules` that only a folder has."""
    content = dict(content)
    version = content.pop(f"{prefix}reader_version", None)
    return {f"{prefix}rules": version} | content if version else content


def _settings_of_4(settings: Content) -> Content:
    return _with_rules(_ADDED_AFTER[4] | settings, "task.")


def _budget_of_1(plan: Content) -> Content:
    """Its task was cut by the rules 2, and its own choices balanced several labels."""
    return plan | {"implied": {"task.rules": 2, "task.balance_labels": not plan["data"]}}


def _budget_of_2(plan: Content) -> Content:
    """Parts a plan into the inputs, the config values that were chosen, and the other choices."""
    inputs = dict(plan["asked"])
    settings = {
        key: value
        for key, value in (migrated("settings", 1, plan["data"]) if plan["data"] else {}).items()
        if not key.startswith("task.") and key != "selection.top_k"
    }
    settings |= plan.get("implied", {}) | (plan["training"] or {})
    settings |= {"minutes": inputs.pop("minutes"), "blend": True, "shape_by_minutes": True}
    settings["few_rows"] = 0
    settings |= {"task.metric": inputs.pop("metric"), "seed": inputs.pop("seed")}
    choices: Content = {}
    if plan["linear"]:
        choices["linear"] = choices["baseline"] = plan["linear"]
    if plan["suspect_rows"] is not None:
        choices["suspects"] = {"rows": plan["suspect_rows"]}
    if plan["data"] is not None:
        choices["data"] = {
            "has_network": bool(plan["data"]),
            "in_workdir": True,  # where the data steps are
            "corpus_bytes": plan["corpus_bytes"],
            "joint_steps": plan["data"].get("joint.steps", 0),
        }
    if plan["training"]:
        choices["aligner"] = {"steps": plan["aligner_steps"]}
        choices["training"] = {"finetune_share": plan["finetune_share"]}
    for stage, (began, seconds) in plan["spans"].items():
        choices[stage] = {"began": began, "seconds": seconds}
        if not plan["repeats"]:  # the steps that were timed are in the run's config alone
            del settings[f"{stage}.steps"]
    return {"inputs": inputs, "settings": settings, "choices": choices, "repeats": plan["repeats"]}


def _blend_of_2(blend: Content) -> Content:
    """It weighed the network's calibrated outputs. The caller adds the run's `results`."""
    results = blend["results"]
    weights = dict(blend["weights"])
    bias = blend["bias"]
    if "network" in weights:
        if "offsets" in results:
            offsets = zip(bias, results["offsets"], strict=True)
            bias = [own + weights["network"] * offset for own, offset in offsets]
        weights["network"] /= results.get("temperature", 1.0)
    # Its linear model read raw text, and its members read all of a text.
    return blend | {"weights": weights, "bias": bias, "vocabulary": "", "limit": None}


# For each thing that is stored: today's version, and the step from each version that needs one.
# A run's `settings` go by the version of the RUN.
MIGRATIONS: dict[str, tuple[int, Mapping[int, Step]]] = {
    "index": (2, {}),  # 2 added checksums, and an analyser that may know clusters
    "selection": (3, {}),  # 2 added checksums, and 3 splits that are cut by content
    "records": (3, {}),  # likewise
    "run": (5, {}),  # 2 added word vectors, 3 checksums and blends, 4 sketches, and 5 minutes
    "settings": (5, {2: _with_added_keys(2), 3: _with_added_keys(3), 4: _settings_of_4}),
    "reading": (2, {1: _with_rules}),  # of a task. It states no version, and any may take the step
    "fit.json": (3, {1: _budget_of_1, 2: _budget_of_2}),
    "blend.json": (3, {2: _blend_of_2}),  # 2 let `bias` have a number for each label
    "sweep.json": (2, {}),  # its defaults take every step of `settings`. 2 has their keys of today
    "model.onnx": (1, {}),  # of the facts in its metadata, which older exports lack
    "findings.json": (1, {}),
}


def version_of(name: str) -> int:
    """Returns the version that is written today."""
    return MIGRATIONS[name][0]


def migrated(name: str, version: int, content: Content) -> Content:
    """Returns content that was stored in `version` as today's version would hold it."""
    latest, steps = MIGRATIONS[name]
    for number in range(version, latest):
        if number in steps:
            content = steps[number](content)
    return content


def of_file(path: str, content: Content) -> Content:
    """Migrates a JSON file that states its `format_version`, and refuses a newer one."""
    name = path.rpartition("/")[2]
    if content["format_version"] > version_of(name):
        raise TlmError(f"{path} has a newer format. Upgrade tlm-jax.")
    return migrated(name, content["format_version"], content)
