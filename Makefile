# Every target sets up what it needs: Python packages in .venv, other programs in .cache.

PYTHON ?= python3
MODEL := .cache/small.gguf
BIN := .venv/bin
SOAK := $(BIN)/pytest --quiet --timeout 0

# Third-party programs run in a network namespace that has nothing but loopback.
OFFLINE := unshare --net $(if $(filter 0,$(shell id -u)),,--map-root-user) \
	sh -c 'ip link set lo up && exec "$$@"' offline

.PHONY: help run demo test lint docs test-real test-programs test-packaging soak bench fix
.DELETE_ON_ERROR:

help:
	@echo "make run        the TUI, working in this folder"
	@echo "make demo       a tour that needs no model, account or network"
	@echo "make fix        watch a local 3B model fix a bug (a 6 GB download). MODEL= picks a GGUF"
	@echo "make test       the test suite"
	@echo "make lint       style, types and the import rules"
	@echo "make docs       write the references in docs/ from the code"
	@echo "make test-real  the slow tests: packaging, faults and third-party programs (Linux)"
	@echo "make soak       the long reliability runs (Linux)"
	@echo "make bench      speed and memory beside the peers (Linux). ONLY=store picks one"
	@echo "make bench ONLY=fixes"
	@echo "                what that model gets done, beside a short script (Linux, an hour or more)."
	@echo "                Takes MODEL or URL, TASKS, REPOS, COUNT, SETS, LIMIT, NAMES and CONTENDERS"
	@echo "make bench ONLY=consult"
	@echo "                what a consult shows of real bugs, with no model. Takes REPOS and COUNT, or BUGS"
	@echo "make bench ONLY=projects"
	@echo "                ten real projects' install and tests, through sayso and in a shell. Takes NAMES"

include tests/real/programs.mk

run: .venv/.run
	@$(BIN)/sayso

demo: .venv/.run
	@$(BIN)/sayso demo

fix: .venv/.run $(MODEL)
	@$(BIN)/python -m benchmarks.fixes.first_fix "$(MODEL)"

# More workers than cores, since many tests wait on a child process or on the disk.
test: .venv/.test
	$(BIN)/pytest -n 4 --dist worksteal

lint: .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright
	$(BIN)/lint-imports

docs: .venv/.run
	$(BIN)/python -m sayso.cli.reference docs

test-real: test-programs test-packaging

test-programs: .venv/.test $(PROGRAMS)
	$(OFFLINE) $(BIN)/pytest -m real -n 3 --dist loadfile --ignore tests/real/test_packaging.py

# The long forms of tests that also run, briefly, in `test` and `test-real`.
soak: .venv/.test $(PROGRAMS)
	MACHINE_STEPS=205000 $(SOAK) tests/reliability/test_machine.py -k 'nobody and bare' -m real -s
	MACHINE_STEPS=45000 $(SOAK) tests/reliability/test_machine.py -k 'nobody and confined' -m real -s
	WORK_DAYS=200 $(SOAK) tests/reliability/test_work_machine.py -k lost_or_touched -m real -s
	KILLS=200 $(SOAK) tests/reliability/test_kills.py -k loses_nothing -m real
	KILLS=200 $(OFFLINE) $(SOAK) tests/real/test_engine_kills.py -m real
	GARBLES=5000 $(SOAK) tests/reliability/test_faults.py -k damaged -m real -rP
	SAYSO_FUZZ_SCALE=50 SAYSO_FUZZ_SEED=1 $(SOAK) tests/reliability/fuzz -m ''

ifeq ($(ONLY),fixes)
# A server that already runs could not be reached from a new network namespace.
bench: .venv/.run .cache/pytest/.pip $(if $(URL),,$(MODEL))
	$(if $(URL),,$(OFFLINE)) $(BIN)/python -m benchmarks.fixes \
		$(if $(URL),--url "$(URL)",--model "$(MODEL)") $(if $(TASKS),--tasks "$(TASKS)") \
		$(if $(SETS),--sets $(SETS)) $(if $(LIMIT),--limit $(LIMIT)) \
		$(if $(REPOS),--repos $(REPOS)) $(if $(COUNT),--count $(COUNT)) \
		$(if $(NAMES),--names $(NAMES)) $(if $(CONTENDERS),--contenders $(CONTENDERS))
else ifeq ($(ONLY),consult)
bench: .venv/.test .cache/pytest/.pip
	PYTHONPATH=tests $(BIN)/python -m benchmarks.consult $(REPOS) \
		$(if $(COUNT),--count $(COUNT)) $(if $(BUGS),--bugs "$(BUGS)")
else ifeq ($(ONLY),projects)
bench: .venv/.test $(PROGRAMS)
	PYTHONPATH=tests $(BIN)/python -m benchmarks.projects $(NAMES)
else
bench: .venv/.test .venv/.bench $(PROGRAMS) .cache/pytest/.pip
	PYTHONPATH=tests $(OFFLINE) $(BIN)/python -m benchmarks $(ONLY)
endif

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
