PYTHON ?= python3
BIN := .venv/bin
PINNED := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# Compiling only what gets imported halves the install, as long as the result is kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint schema bench

demo: .venv/.local
	$(BIN)/evalclimb demo $(if $(MODEL),--model $(MODEL))

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile

# Browsers, services, a real model and killed processes. `.ci/services` installs what they need.
test-slow: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile --slow -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schema: .venv/.dev
	$(BIN)/python -m tests.manual.generate
	$(BIN)/python -m evalclimb.deployments.database

# One benchmark: make bench BENCH=throughput
BENCH ?= throughput isolation build_scale short_run nights gate confirm corrected_rates search
bench: .venv/.dev
	for name in $(BENCH); do $(BIN)/python -m benchmarks.$$name || exit; done

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.local: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; this takes a minute or two the first time."
	$(PINNED) --editable '.[local]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; this takes a minute or two the first time."
	$(PINNED) --editable '.[local,dask,sql,snowflake,bedrock,openai,names,dev]'
	@touch $@ .venv/.local
