"""A classifier as a folder that onnxruntime and tokenizers serve. The modules need the extra."""

from tlm_jax.records import vocabulary

MODEL_FILE = "model.onnx"
LABELS_FILE = "labels.json"
FILES = (MODEL_FILE, vocabulary.FILE, LABELS_FILE)
