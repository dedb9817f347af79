# Every target installs what it needs, apart from those for a card: see docs/devices.md.
PYTHON ?= python3
BACKEND ?= torch
DATA ?= ../shared/data/scitldr
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints/main.txt
PINS := pyproject.toml constraints/main.txt
INTEGRATION := tests/integration tests/invariants tests/devices tests/native tests/script/features

.PHONY: install run test test-integration test-slow test-native test-install lint bench
.PHONY: test-standins test-oldest test-bare test-arm test-gpu test-ascend

install: .venv/has-dev,torch,mindspore,paddle

run: .venv/has-$(BACKEND)
	$(BIN)/python examples/summarization/run.py --backend $(BACKEND) $(ARGS)

test: install
	$(BIN)/python -m tests.run $(addprefix --ignore=,$(INTEGRATION)) $(ARGS)

test-integration: install
	$(BIN)/python -m tests.run $(INTEGRATION) $(ARGS)

test-slow: install
	$(BIN)/python -m tests.run -m slow $(ARGS)

test-native: install
	$(BIN)/python -m tests.native.run $(ARGS)

test-standins: install
	$(BIN)/python -m tests.standins.run $(ARGS)

test-install: install
	$(BIN)/python -m tests.install $(ARGS)

test-oldest test-bare test-arm: test-%: install
	$(BIN)/python -m tests.environments.$* $(ARGS)

test-gpu test-ascend: test-%:
	$(PYTHON) -m tests.devices.run --device $* $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

ifeq ($(DEVICE),)
bench: install .venv/has-bench
	$(BIN)/python -m benchmarks.speed --data $(DATA) $(ARGS)
	$(BIN)/python -m benchmarks.serving --data $(DATA) $(ARGS)
else
bench:
	$(PYTHON) -m benchmarks.accelerator --device $(DEVICE) $(ARGS)
endif

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: $(PINS) | $(BIN)/python
	$(PIP) --editable ".[$*]"
	touch $@
