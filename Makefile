# Each target sets up what it needs in .venv. EXTRAS=dev,sb3 also runs that extra's tests.
PYTHON ?= python3
EXTRAS ?= dev
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# mypy can check the adapters only against their frameworks.
FRAMEWORKS := $(foreach name,inspect langchain openai-agents,$(findstring $(name),$(EXTRAS)))
UNCHECKED := $(if $(word 3,$(FRAMEWORKS)),,--exclude=adapters/)

.PHONY: demo test lint clean

demo: $(READY)
	$(BIN)/cco demo

test: $(READY)-$(EXTRAS)
	$(BIN)/python -m pytest

# mypy cannot follow the mapping of folders to packages, so it reads the unpacked wheel.
lint: $(READY)-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build dist
	$(BIN)/python -m build --wheel . >/dev/null
	$(BIN)/python -m zipfile --extract dist/*.whl dist/unpacked
	cd dist/unpacked && ../../$(BIN)/mypy --strict --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache $(UNCHECKED) -p cco

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Python 3.11 or later is needed; name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(READY): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	@touch $@

$(READY)-$(EXTRAS): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[$(EXTRAS)]'
	@touch $(READY) $@
