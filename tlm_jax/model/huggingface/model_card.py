"""The README.md of an exported model."""

from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.huggingface import hf_config
from tlm_jax.model.member import NETWORK
from tlm_jax.model.model import Model
from tlm_jax.model.runs.run import Results
from tlm_jax.store import escaping

_LABELS_ON_CARD = 100
_TOP = """\
---
library_name: transformers
pipeline_tag: {pipeline}
tags: [tlm-jax]
---

# {title}

A {family} of {layers} layers and width {width}, exported by tlm-jax, an implementation of \
task-driven language modelling (Yao et al., 2022). It reads the first {length} tokens of a {unit}.

```python
from transformers import pipeline

model = pipeline("{pipeline}", "PATH"{options})
```
"""


def _labels(scheme: Scheme) -> str:
    names = scheme.labels[:_LABELS_ON_CARD]
    return "## Labels\n\n" + "".join(f"- {escaping.markdown(name)}\n" for name in names)


def _scored_rows(results: Results, split: str) -> int:
    is_clean = "dev_texts_in_train" in results and not results.get("as_published")
    return results["examples"][split] - is_clean * results.get(f"{split}_texts_in_train", 0)


def _scores(results: Results, in_pipeline: Results) -> str:
    scores = in_pipeline or results.get("network", results)
    rows = "".join(
        f"| {split} | {_scored_rows(results, split):,} | {scores[split]:.2f} |\n"
        for split in ("dev", "test")
        if scores.get(split) is not None
    )
    return (
        f"## Scores\n\n| split | examples | {results['metric']} |\n| --- | --- | --- |\n{rows}\n"
        f"The run took {results['flops']:.2e} FLOPs, not counting any model it started from.\n"
    )


def caveats(model: Model) -> list[str]:
    """Says what an export of this classifier leaves out."""
    if model.marks_spans:
        return [
            f"transformers' pipeline reads only the first {model.network.length} tokens of a text "
            "unless it is given a stride, and does not keep to valid sequences of tags. So it "
            "scores otherwise than the run. export-onnx writes the whole model."
        ]
    found = []
    results = model.results
    if results.get("choice", NETWORK) != NETWORK:
        split = "dev" if results["test"] is None else "test"
        found.append(
            f"The export holds the network alone, which scores {results['network'][split]:.2f} on "
            f"{split}. What `tlm fit` kept, the {results['choice']} as it was tuned on dev, scores "
            f"{results[split]:.2f}."
        )
    if model.network.windows and not model.paired:
        found.append(
            f"The export reads only the first {model.network.length} tokens of a text. The run "
            "reads a longer one in windows, and its scores were measured that way."
        )
    if model.mix.thresholds:
        found.append("A label applies above its number in thresholds.json, and not above 0.5.")
    return found


def text(model: Model, scheme: Scheme | None, in_pipeline: Results) -> str:
    """Returns the card of a classifier, or with no scheme of the encoder with its MLM head."""
    task = escaping.markdown(model.results.get("task", "Text"))
    pipeline, title, options = "text-classification", f"{task} classifier", ", truncation=True"
    if scheme is None:
        pipeline, title, options = "fill-mask", "Text encoder", ""
    elif scheme.marks_spans:
        pipeline, title = "token-classification", f"{task} tagger"
        options = f', aggregation_strategy="{in_pipeline["aggregation_strategy"]}"'
    top = _TOP.format(
        pipeline=pipeline,
        title=title,
        family=hf_config.family_of(model.network.spec).title,
        layers=model.network.spec.layers,
        width=model.network.spec.width,
        length=model.network.length,
        unit="pair of texts" if scheme and scheme.paired else "text",
        options=options,
    )
    sections = [top]
    if hf_config.needs_version_5(model.network.spec):
        sections.append("Its first layer attends locally, so it needs transformers 5 or later.\n")
    if scheme and not scheme.marks_spans and model.network.spec.used_pooling == "normed_mean":
        sections.append("One more layer follows, which only takes the mean of the tokens.\n")
    if scheme:
        sections += [f"{caveat}\n" for caveat in caveats(model)]
    if scheme and scheme.labels:
        sections.append(_labels(scheme))
    if scheme and model.results:
        sections.append(_scores(model.results, in_pipeline))
    return "\n".join(sections)
