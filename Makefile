# Every target sets up what it needs: Python packages in .venv, other programs in .cache.

PYTHON ?= python3
BIN := .venv/bin
SOAK := $(BIN)/pytest --quiet --timeout 0

# Third-party programs run in a network namespace that has nothing but loopback.
OFFLINE := unshare --net $(if $(filter 0,$(shell id -u)),,--map-root-user) \
	sh -c 'ip link set lo up && exec "$$@"' offline

.PHONY: help run demo test lint test-real test-programs test-packaging soak bench
.DELETE_ON_ERROR:

help:
	@echo "make run        the TUI, working in this folder"
	@echo "make demo       a tour that needs no model, account or network"
	@echo "make test       the test suite"
	@echo "make lint       style, types and the import rules"
	@echo "make test-real  the slow tests: packaging, faults and third-party programs (Linux)"
	@echo "make soak       the long reliability runs (Linux)"
	@echo "make bench      speed and memory beside the peers (Linux). ONLY=store picks one"

include tests/real/programs.mk

run: .venv/.run
	@$(BIN)/sayso

demo: .venv/.run
	@$(BIN)/sayso demo

# More workers than cores, since many tests wait on a child process or on the disk.
test: .venv/.test
	$(BIN)/pytest -n 4 --dist worksteal

lint: .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright
	$(BIN)/lint-imports

test-real: test-programs test-packaging

test-programs: .venv/.test $(PROGRAMS)
	$(OFFLINE) $(BIN)/pytest -m real -n 3 --dist loadfile --ignore tests/real/test_packaging.py

# The long forms of tests that also run, briefly, in `test` and `test-real`.
soak: .venv/.test
	MACHINE_STEPS=100000 $(SOAK) tests/reliability/test_machine.py -k nobody -s
	KILLS=200 $(SOAK) tests/reliability/test_kills.py -k loses_nothing -m real
	GARBLES=5000 $(SOAK) tests/reliability/test_faults.py -k damaged -rP
	SAYSO_FUZZ_SCALE=50 SAYSO_FUZZ_SEED=1 $(SOAK) tests/reliability/fuzz

bench: .venv/.test .venv/.bench $(PROGRAMS)
	PYTHONPATH=tests $(OFFLINE) $(BIN)/python -m benchmarks $(ONLY)

test-packaging: .venv/.test
	$(BIN)/pytest -m real tests/real/test_packaging.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "sayso needs Python 3.11 or later. Name one: make PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.test .venv/.lint .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
