PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/installed

.DEFAULT_GOAL := help
.PHONY: help regen test test-lowest test-windows lint drift conformance bench soak history rehearse install-check

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

regen: $(READY) ## Pin new revisions and rebuild schemas/ and generated/ (MOVE=<pin> moves a pin)
	@PYTHONPATH=codegen:schemas $(BIN)/python -m mcpmint_codegen regen $(if $(MOVE),--move $(MOVE))

# Workers and their children need cached bytecode to start quickly, and a user's buffering to show a missing flush.
test: $(READY) ## Run the tests in four processes, without the network (ARGS=... goes to pytest)
	PYTHONDONTWRITEBYTECODE= PYTHONUNBUFFERED= $(BIN)/python -m pytest -ra -n 4 --dist worksteal $(ARGS)

test-lowest: $(READY) ## Test with the lowest version of each dependency that pyproject.toml allows
	tests/lowest.sh $(BIN) $(ARGS)

test-windows: ## Run the stdio, client and command tests on Windows Python under Wine (ARGS=... replaces them)
	PYTHON=$(PYTHON) tests/windows/run.sh -ra $(or $(ARGS),@tests/windows/selection.txt)

lint: $(READY) ## Check style, types and the layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

drift: $(READY) ## Pull the pinned files, then run the drift test with no skip allowed
	$(BIN)/python -m mcpmint_codegen pull
	MCPMINT_NO_SKIP=1 $(BIN)/python -m pytest tests/drift

bench: $(READY) ## Measure against the official SDKs and FastMCP, and write the figures into the docs
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(READY) ## Make 500,000 mixed calls, and fail if memory or tasks grow (Linux; ARGS=--help for options)
	$(BIN)/python -m benchmarks.soak $(ARGS)

conformance: $(READY) ## Run the official conformance suite (needs Node 22+; ARGS=--help for options)
	$(BIN)/python tests/conformance/run.py $(ARGS)

history: $(READY) ## Generate and import every version of the spec's draft (needs its git history)
	$(BIN)/python tests/codegen/history.py $(ARGS)

rehearse: $(READY) ## Take each of the spec's recent pull requests as the next revision (needs a mirror of the spec)
	$(BIN)/python -m tests.successors.rehearse

install-check: $(READY) ## Install the last commit from a wheel and from a git URL into clean venvs, and try it
	tests/codegen/install.sh $(BIN)/python

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed: make PYTHON=python3.12 ...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt hatchling editables
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt --no-build-isolation -e '.[dev]'
	@touch $@
