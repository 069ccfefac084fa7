"""What stands in one training text alone is in nothing that is shipped."""

import io
import pickle
import zipfile

import numpy as np
import pytest

import tlm_jax
from tests import support
from tests.pretending import no_joint_stage, pretend
from tlm_jax.model.linear.token_features import TokenFeatures

SECRETS = ["4929173650184427", "zqxhunterwvj", "รหัสลับฟหกด"]


def rows():
    """The text with the secrets is long, says them often, and stands twice."""
    filler = " ".join(support.FILLER * 12)
    text = " ".join(f"{filler} {' '.join(SECRETS)}." for _ in range(4))
    return [*support.examples(90, 0), *[{"text": text, "label": "sea"}] * 2]


def opened(data):
    """The bytes themselves, and those of any compressed file that they are."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def assert_has_no_secret(files):
    for name, data in files.items():
        for secret in SECRETS:
            for start in range(len(secret) - 4):
                assert secret[start : start + 5].encode() not in opened(data), name


def write_task(folder, paired):
    if not paired:
        return support.write_jsonl(support.write_task(folder) / "train.jsonl", rows()).parent
    secret = f"Ship {' '.join(SECRETS)} and tide."  # one side of several pairs
    pairs = support.scored_pairs(200, 0)
    pairs += [row | {"text": secret} for row in pairs[:6]]
    return support.write_jsonl(support.write_scored_pairs(folder) / "train.jsonl", pairs).parent


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("minutes, has_corpus", [(0.2, False), (10, False), (10, True)])
def test_no_model_or_export_has_a_secret(corpus, tmp_path, minutes, has_corpus, paired):
    task = write_task(tmp_path / "task", paired)
    small = corpus / "part-0.jsonl" if has_corpus else None  # so that the task's texts join it
    with pretend(step_seconds=20), no_joint_stage():
        tlm_jax.fit(task, minutes=minutes, corpus=small, workdir=tmp_path / "run")
    tlm_jax.export_onnx(tmp_path / "run", tmp_path / "onnx")
    assert_has_no_secret(support.contents(tmp_path / "onnx"))
    files = support.contents(tmp_path / "run")
    assert_has_no_secret({name: files[name] for name in ("tokenizer.json", "linear.npz")})

    if paired:
        return
    # The linear model's terms are ids, which a search of the bytes would miss.
    features = TokenFeatures.from_arrays(np.load(tmp_path / "run/linear.npz"), paired=False)
    tokens = tlm_jax.load(tmp_path / "run").tokenizer
    secret, backwards = features(tokens.encode([SECRETS[0], SECRETS[0][::-1]]))
    assert secret.nnz == backwards.nnz


def test_an_estimators_pickle_has_no_secret_and_no_text():
    texts, labels = ([row[key] for row in rows()] for key in ("text", "label"))
    with pretend(step_seconds=20), no_joint_stage():
        model = tlm_jax.TextClassifier().fit(texts, labels)
    data = pickle.dumps(model)
    assert_has_no_secret({"pickle": data, **model._files})
    assert not any(text.encode() in data for text in texts)
