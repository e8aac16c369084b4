# Each target sets up what it needs. EXTRAS=dev,sb3 also runs that extra's tests, SLOW=1 the
# tests at full size, and ARGS goes to pytest.
PYTHON ?= python3
EXTRAS ?= dev
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# mypy can check the adapters, and the programs that use one, only against their frameworks.
FRAMEWORKS := control-arena inspect langchain mcp mini-swe-agent openai-agents pettingzoo sb3 serve
MISSING := $(strip $(foreach name,$(FRAMEWORKS),$(if $(findstring $(name),$(EXTRAS)),,$(name))))
UNCHECKED := $(if $(MISSING),--exclude=adapters/ --exclude=examples/ --exclude=_server/)

.PHONY: demo docs test test-lowest lint clean

demo: $(READY)
	$(BIN)/cco demo

# The manual as a site, in build/site. A warning, such as for a broken link, fails it.
docs: $(READY)-docs
	$(BIN)/mkdocs build --strict

test: $(READY)-$(EXTRAS)
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile \
		$(if $(SLOW),-m '') $(ARGS)

# The same tests on the lowest version of each dependency that pyproject.toml allows. That
# numba gets a cache of its own, since two versions would overwrite each other's files.
test-lowest:
	mkdir -p .venv-lowest
	grep -oE '"[a-z][a-z0-9-]*(\[[a-z]+\])?>=[0-9.]+' pyproject.toml \
		| sed -E 's/"|\[[a-z]+\]//g; s/>=/==/' > .venv-lowest/pins.txt
	NUMBA_CACHE_DIR=$(abspath .venv-lowest)/numba \
		$(MAKE) test VENV=.venv-lowest PINS=--constraint=.venv-lowest/pins.txt

# mypy cannot follow the mapping of folders to packages, so it reads the unpacked wheel.
lint: $(READY)-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build dist
	$(BIN)/python -m build --wheel . >/dev/null
	$(BIN)/python -m zipfile --extract dist/*.whl dist/unpacked
	cd dist/unpacked && $(abspath $(BIN))/mypy --strict --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache $(UNCHECKED) -p cco

clean:
	rm -rf .venv .venv-lowest build dist *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Python 3.11 or later is needed; name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(READY): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	@touch $@

$(READY)-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(PINS) --editable '.[$*]'
	@touch $(READY) $@
