PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick docs

demo: .venv/zoo.installed
	$(BIN)/sb3-actor-expert train --algo actor_expert --env Pendulum-v1 --progress --eval-freq 2000 --eval-episodes 10 --verbose 0

test: .venv/tests.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadgroup
	$(BIN)/python -m tests.sb3_suite -n 2

quick: .venv/tests.installed
	$(BIN)/pytest -n 2 tests/maths tests/api

docs: .venv/docs.installed
	$(BIN)/sphinx-build -W docs docs/_build

# A virtual environment that has the extra named %
.venv/%.installed: setup.cfg constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e ".[$*]"
	touch $@
