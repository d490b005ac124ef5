# make demo [IMAGES=folder]   tags, indexes and searches photos, and writes pages into demo/
# make test                   the linters and the tests; make lint and make pytest run either half
# make slow-test              the tests that make test leaves out for their time
# make gpu-test               the tests that need a GPU, which make test skips
# Each makes its own environment in .venv.

PYTHON ?= python3
BIN := .venv/bin
# pip compiles nothing, as most of what it installs is never imported. So Python must keep what it compiles itself.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest slow-test gpu-test setup

demo: .venv/demo.installed
	$(BIN)/python examples/demo.py

test: setup
	$(MAKE) --no-print-directory --jobs 2 lint pytest

lint: setup node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

# Tests that name no device expect the CPU's last digits, so any GPU is hidden from them.
pytest: setup
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

slow-test: setup
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest -n 2 --dist loadfile -m slow

gpu-test: setup
	$(BIN)/pytest -m cuda

setup: .venv/dev.installed

node_modules/.package-lock.json: package-lock.json
	npm ci --silent --no-audit --no-fund

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	touch $@
