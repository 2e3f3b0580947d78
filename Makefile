PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark

demo: $(VENV)/installed
	$(BIN)/svmopt verify sample:breast_cancer --scale

test: $(VENV)/installed-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto

# formulations/ installs as svmopt.formulations, so import-linter and mypy read a copy laid out that way.
lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -R svmopt build/typed/ && cp -R formulations build/typed/svmopt/
	rm build/typed/svmopt/formulations.py
	PYTHONPATH=build/typed $(BIN)/python -P $(BIN)/lint-imports --no-cache
	$(BIN)/mypy build/typed/svmopt

benchmark: $(VENV)/installed-benchmark
	$(BIN)/python benchmarks/speed.py $(DATA)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
