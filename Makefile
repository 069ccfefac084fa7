PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
HEAVY := tests/oracles tests/system

.PHONY: demo install test test-heavy test-gpu lint requirements

demo: install
	$(BIN)/python -m tlm_jax.main --config configs/demo.py

install: $(VENV)/.runtime

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(addprefix --ignore=,$(HEAVY) tests/gpu)

# PyTorch, TensorFlow, Beam, libtpu, a download of BERT-Base, and real processes.
test-heavy: $(VENV)/.heavy
	$(BIN)/python -m pytest -n 2 --dist worksteal $(HEAVY)

test-gpu: $(VENV)/.test
	$(PIP) -c requirements.txt -e '.[cuda]'
	TEST_PLATFORMS=cuda,cpu $(BIN)/python -m pytest tests/gpu

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. The pins leave room for the extras, so that installing one changes none of them.
requirements:
	uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --upgrade \
		--extra demo --extra beam --extra tfds --extra oracles --no-header -o $(VENV)/roomy.txt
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

$(VENV)/.heavy: $(VENV)/.test
	$(PIP) -c requirements.txt -e '.[beam,tfds,tpu,oracles]' torch==2.13.0
	touch $@
