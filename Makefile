PYTHON ?= python3
BIN := .venv/bin
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PIP := pip install --quiet --disable-pip-version-check

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/dlm extract --trait tone -m $(MODEL) -o data/tone.vector.json
	$(BIN)/dlm sweep $(MODEL) --vector data/tone.vector.json -o data/tone.sweep.json

test: .venv/installed
	$(BIN)/pytest -q

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed .peers/installed
	$(BIN)/python scripts/bench/run.py $(BENCH)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/$(PIP) -c constraints.txt torch
	$(BIN)/$(PIP) -c constraints.txt -e '.[dev,mlx]'
	touch $@

# The peers need an older transformers, so they get an environment of their own.
.peers/installed: scripts/bench/peers.txt
	$(PYTHON) -m venv .peers
	.peers/bin/$(PIP) -c constraints.txt torch
	.peers/bin/$(PIP) -r $<
	touch $@
