PYTHON ?= python$(shell cat .python-version)
ARGS ?=
BIN := .venv/bin

.PHONY: run test lint bench bench-gpu endurance

run: .venv/.installed
	$(BIN)/distrl train quickstart $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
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

bench-gpu: .venv/.installed-bench
	$(BIN)/python -m tests.benchmarks.gpu $(ARGS)

endurance: .venv/.installed-dev
	$(BIN)/python -m tests.endurance.kills
	$(BIN)/python -m tests.endurance.cluster
	$(BIN)/python -m tests.endurance.swarm
	$(BIN)/python -m tests.endurance.soak

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@
