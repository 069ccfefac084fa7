PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
TRAINING := $(addprefix tests/,network jobs study/readiness releases)
HEAVY := tests/oracles tests/system

.PHONY: demo install test test-training test-heavy test-install test-tpu test-gpu gpu-report lint requirements

demo: install
	$(BIN)/python -m tlm_jax.main --config configs/demo.py

install: $(VENV)/.runtime

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(addprefix --ignore=,$(TRAINING) $(HEAVY) tests/install tests/tpu tests/gpu)

# Most of these compile and train a tiny network.
test-training: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(TRAINING)

# PyTorch, TensorFlow, Beam, ONNX, downloads of BERT-Base and smaller models, and real processes.
test-heavy: $(VENV)/.heavy
	$(BIN)/python -m pytest -n 2 --dist worksteal $(HEAVY)

# A new Python 3.12 environment outside the checkout, with the dependencies resolved afresh.
test-install: $(VENV)/.heavy
	$(BIN)/python -m pytest tests/install

# Compiles for TPUs, and needs none.
test-tpu: $(VENV)/.test
	$(PIP) -c requirements.txt -e '.[tpu]' || \
		{ echo "FAILED: libtpu cannot be installed here, so no TPU test was run." >&2; exit 1; }
	$(BIN)/python -m pytest tests/tpu

test-gpu: $(VENV)/.test
	$(PIP) -c requirements.txt -e '.[cuda]'
	TEST_PLATFORMS=cuda,cpu $(BIN)/python -m pytest tests/gpu

# tlm check, the GPU tests, the training benchmark and five minutes of fit, into runs/gpu-report.
gpu-report: $(VENV)/.test
	$(PIP) -c requirements.txt -e '.[cuda,torch]' transformers
	$(BIN)/python -m benchmarks.gpu --out runs/gpu-report

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. The pins leave room for the extras, so that installing one changes none of them.
requirements:
	uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --upgrade \
		--extra demo --extra beam --extra tfds --extra onnx --extra serve --extra oracles \
		--no-header -o $(VENV)/roomy.txt
	uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --upgrade \
		--extra demo -c $(VENV)/roomy.txt --no-annotate \
		--custom-compile-command 'make requirements' -o requirements.txt

$(VENV)/.runtime: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) -r requirements.txt
	$(PIP) --no-deps -e .
	touch $@

$(VENV)/.test: $(VENV)/.runtime
	$(PIP) -c requirements.txt -e '.[test,lint]'
	touch $@

# seqeval has no wheel, and its setup.py runs only in an environment of its own.
$(VENV)/.heavy: $(VENV)/.test
	$(PIP) --use-pep517 -c requirements.txt -e '.[beam,tfds,onnx,serve,oracles]' torch==2.13.0
	touch $@
