PYTHON ?= python3
# `make install VERSIONS=` takes the newest releases that pyproject.toml allows.
VERSIONS ?= requirements-tested.txt
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-quick lint format docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml $(VERSIONS)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev,explore,ray,transformers]' $(if $(VERSIONS),--constraint $(VERSIONS))
	touch $@

demo: install
	$(BIN)/lexiscope demo

# By file, so that only one process embeds the real data.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

test-quick: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m "not slow" --numprocesses auto $(ARGS)

docs: install
	$(BIN)/python -m lexiscope.reference > docs/reference/commands.md

# mypy cannot see through the editable install, so it gets the package as a tree of links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typing && mkdir -p build/typing/lexiscope
	ln -s "$(CURDIR)"/app/* "$(CURDIR)"/store "$(CURDIR)"/jobs "$(CURDIR)"/queries build/typing/lexiscope
	MYPYPATH=build/typing $(BIN)/mypy --strict --package lexiscope

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
