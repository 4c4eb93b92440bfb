PYTHON ?= python3
BIN := .venv/bin
EXTRAS := local,dask,sql,snowflake,bedrock,openai,names,dev
PINNED := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# Compiling only what gets imported halves the install, as long as the result is kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-lowest lint schema bench

demo: .venv/.local
	$(BIN)/evalclimb demo $(if $(MODEL),--model $(MODEL))

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile

# Browsers, services, a real model, killed processes and long scenarios.
# `.ci/services` installs what they need.
test-slow: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile --slow -m slow

# The quick tests, on the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct \
		--editable '.[$(EXTRAS)]'
	.venv-lowest/bin/pytest -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --package evalclimb --package benchmarks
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
	$(PINNED) --editable '.[$(EXTRAS)]'
	@touch $@ .venv/.local
