PYTHON ?= python$(shell cat .python-version)
ARGS ?=
BIN := .venv/bin
PIP ?= $(BIN)/pip

.PHONY: run test lint bench bench-gpu endurance

run: .venv/.installed
	$(BIN)/distrl train quickstart $(ARGS)

# Tests share the cores, so torch's idle threads must sleep, and not spin.
test: .venv/.installed-dev
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadgroup -m 'not slow' $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench bench-gpu: BIN := .venv-bench/bin

bench: .venv-bench/.installed
	$(BIN)/python -m tests.benchmarks.cpu $(ARGS)
	$(BIN)/python -m tests.benchmarks.costs
	$(BIN)/python -m tests.benchmarks.actors
	$(BIN)/python -m tests.benchmarks.replay
	$(BIN)/python -m tests.benchmarks.width --every 8
	$(BIN)/python -m tests.benchmarks.chores
	$(BIN)/python -m tests.benchmarks.planning
	$(BIN)/python -m tests.benchmarks.evaluation
	$(BIN)/python -m tests.benchmarks.gym_envs
	$(BIN)/python -m tests.benchmarks.tabular
	$(BIN)/python -m tests.benchmarks.offline

bench-gpu: .venv-bench/.installed
	$(BIN)/python -m tests.benchmarks.gpu $(ARGS)

endurance: .venv/.installed-dev
	$(BIN)/pytest -m slow
	$(BIN)/python -m tests.endurance.kills
	$(BIN)/python -m tests.endurance.cluster
	$(BIN)/python -m tests.endurance.swarm
	$(BIN)/python -m tests.endurance.soak

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) install --quiet -c constraints.txt -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) install --quiet -c constraints.txt -e '.[dev]'
	touch $@ .venv/.installed

# The libraries that the benchmarks compare with need an older NumPy and pandas.
.venv-bench/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet -e '.[bench]'
	touch $@
