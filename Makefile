PYTHON ?= python3
BIN := .venv/bin
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
INSTRUCTION ?= Answer in one short sentence.
PIP := pip install --quiet --disable-pip-version-check

.PHONY: demo test test-servers test-docs test-install lint docs smoke bench figure

# Advice against the vector (exit code 3) is an answer too.
demo: .venv/installed
	$(BIN)/dlm extract --instruction "$(INSTRUCTION)" -m $(MODEL) -o data/demo.vector.json
	$(BIN)/dlm sweep $(MODEL) --vector data/demo.vector.json --n-prompts 8 -o data/demo.sweep.json
	$(BIN)/dlm evaluate data/demo.sweep.json -m $(MODEL) --max-tokens 64 -o data/demo.evaluation.json || test $$? = 3

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

# llama-server, Ollama, mlx_lm.server and peft, really running.
test-servers: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile tests/slow/test_real_servers.py tests/slow/test_served_adapters.py

# Every command that the README and docs/ show, on real models and a real llama-server.
test-docs: .venv/installed
	$(BIN)/pytest -q tests/slow/test_docs.py

# The last commit, from a wheel and from a git URL, in clean environments.
test-install: .venv/installed
	$(BIN)/pytest -q tests/slow/test_install.py

docs: .venv/installed
	$(BIN)/python scripts/generate_docs.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pipeline from the docs, end to end on a small model.
smoke: .venv/installed
	rm -rf data/smoke
	$(MAKE) -f docs/pipeline.mk DLM=$(BIN)/dlm MODEL=$(MODEL) INSTRUCTION="$(INSTRUCTION)" OUT=data/smoke \
		SWEEP_FLAGS='--n-prompts 8' EVALUATE_FLAGS='--max-tokens 64' SAMPLE_FLAGS='--prompt "Why is the sea salty?"'

figure: demo
	$(BIN)/dlm report results/small/study.json -o results/small/scaling.png
	$(BIN)/dlm report data/demo.evaluation.json -o results/demo.png

bench: .venv/installed .peers/installed
	$(BIN)/python scripts/bench/run.py $(BENCH)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/$(PIP) -c constraints.txt torch
	$(BIN)/$(PIP) -c constraints.txt -e '.[cluster,dev,mlx]'
	touch $@

# The peers need an older transformers, so they get an environment of their own.
.peers/installed: scripts/bench/peers.txt
	$(PYTHON) -m venv .peers
	.peers/bin/$(PIP) -c constraints.txt torch
	.peers/bin/$(PIP) -r $<
	touch $@
