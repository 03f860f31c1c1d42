PYTHON ?= python3
BIN := .venv/bin
# An editable install has no bytecode, and Python may be told to write none.
COMPILE := $(BIN)/python -m compileall -q ops pipeline workflows
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
ON_AARCH64 := tests/ops/formats tests/ops/arithmetic/test_adders.py \
	tests/pipeline/planner/test_chains.py -k "not another_process"

.PHONY: demo test test-arm lint bench

demo: .venv/installed
	@$(COMPILE)
	@$(BIN)/tensortap profile example:segmenter --target ascend310 --fill random
	@echo
	@$(BIN)/tensortap transdata example:classifier

test: .venv/installed-dev
	@$(COMPILE)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

test-arm: .venv/installed-dev
	$(BIN)/python -m tests.support.emulator
	TENSORTAP_NO_SKIPS=1 $(BIN)/pytest -m arm
	$(BIN)/python -m tests.support.emulator -m pytest $(ON_AARCH64)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	@$(COMPILE)
	@$(BIN)/python -m tests.benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed
