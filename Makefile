PYTHON ?= python3
BIN := .venv/bin

.PHONY: bench test lint accuracy

bench: .venv/installed
	$(BIN)/torchrec-asv run $(RANGE)

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

accuracy: .venv/installed
	$(BIN)/python -m accuracy $(CHECKS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-for-tests: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@ .venv/installed
