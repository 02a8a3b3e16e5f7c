PYTHON ?= python3
# The release that the project is tested with; `make test TORCH=torch` takes any other.
TORCH ?= torch==2.13.0
BIN := .venv/bin
NATIVE := setup.py $(wildcard cuda/*.* cuda/*/*)

.PHONY: demo test lint docs tutorials bench recipes sanitize dist-check gpu-sim gpu-check clean

demo: .venv/built
	$(BIN)/fsa demo

# Two processes, whose idle threads must sleep rather than spin.
test: .venv/built .venv/tools .venv/docs
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/built .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/built .venv/docs
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --quiet --conf-dir docs . build/manual
	@echo "The manual is at build/manual/docs/index.html"

# `make tutorials ONLY=tutorials/01_rows.py` renders one.
tutorials: .venv/built .venv/tools .venv/docs
	$(BIN)/python scripts/render_tutorials.py $(ONLY)

bench: .venv/built
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/layers.py
	$(BIN)/python benchmarks/structured.py

# `make recipes ONLY="nemo speechbrain"` runs some stages.
recipes: .venv/built
	$(BIN)/python scripts/recipes/compare.py $(ONLY)

sanitize:
	bash scripts/sanitize.sh

dist-check:
	PYTHON=$(PYTHON) TORCH="$(TORCH)" bash scripts/dist_check.sh

# The CUDA tests with no GPU. `make gpu-sim ONLY=tests/losses` runs some.
gpu-sim: .venv/built .venv/tools
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto -rs --gpu-sim=cupy $(or $(ONLY),tests)

# Offline, so it uses PYTHON as it is, which needs a CUDA torch, CuPy, pybind11, pytest, hypothesis and tqdm.
# `make gpu-check ONLY=marks LOGS=folder` runs one stage, and keeps its log there.
gpu-check:
	PYTHON=$(PYTHON) bash scripts/gpu_check.sh $(if $(LOGS),--logs "$(LOGS)") $(ONLY)

clean:
	rm -rf .venv build dist *.egg-info ragged/*.so

.venv/torch:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	touch $@

.venv/built: .venv/torch pyproject.toml $(NATIVE)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/tools: .venv/torch requirements-dev.txt
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	touch $@

.venv/docs: .venv/torch requirements-docs.txt
	$(BIN)/python -m pip install --quiet -r requirements-docs.txt
	touch $@
