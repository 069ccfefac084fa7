"""What `export_onnx` does before it needs its extra. tests/oracles has the rest."""

import json
import sys

import pytest

import tlm_jax
from tlm_jax import TlmError
from tlm_jax.store import locking


def test_an_onnx_export_replaces_nothing_unasked(run, records, tmp_path):
    (tmp_path / "link").symlink_to(run)
    for out in (run, tmp_path / "link", records):
        with pytest.raises(TlmError, match="would damage"):
            tlm_jax.export_onnx(run, out, overwrite=True)
    (tmp_path / "labels.json").write_text("mine")
    with pytest.raises(TlmError, match=r"labels\.json is in the way"):
        tlm_jax.export_onnx(run, tmp_path)


@pytest.mark.parametrize("module", ["onnx", "onnxruntime"])
def test_a_missing_extra_is_named(run, tmp_path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(TlmError, match="with its `onnx` extra"):
        tlm_jax.export_onnx(run, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_two_exports_cannot_write_one_folder(run, tmp_path):
    with locking.exclusive(str(tmp_path)), pytest.raises(tlm_jax.TlmError, match="in use"):
        tlm_jax.export_hf(run, tmp_path)
    tlm_jax.export_hf(run, tmp_path)
    assert not list(tmp_path.glob(".*"))


def test_an_export_names_a_tokenizer_class_that_every_version_of_transformers_has(run, tmp_path):
    tlm_jax.export_hf(run, tmp_path)
    options = json.loads((tmp_path / "tokenizer_config.json").read_text())
    assert options["tokenizer_class"] == "PreTrainedTokenizerFast"
