PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of interpreters, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench test quick lint accuracy speed

bench: .venv/installed
	$(BIN)/torchrec-asv run $(RANGE)

# Three workers even on two cores, since much of a test is sampling or waiting for a set time.
test: lint
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

quick: lint
	$(BIN)/pytest -n 3 --dist worksteal -m "not stack and not browser"

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

accuracy: .venv/installed
	$(BIN)/python -m accuracy $(CHECKS)

speed: .venv/installed
	$(BIN)/python -m accuracy.speed $(ROWS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-for-tests: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@ .venv/installed
