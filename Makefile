VENV ?= .venv
PYTHON ?= python3

# DVC stages run the `featherbench` on PATH.
export PATH := $(abspath $(VENV))/bin:$(PATH)
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.featherbench-installed
# One test process for each core, each with one thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

.PHONY: study install lint test test-slow test-gpu help

study: install ## Install, then run the study (the default)
	$(BIN)/dvc repro

install: $(INSTALLED) ## Install the package with every extra into VENV
	@# A VENV that is shared between clones must run this clone's code.
	@$(BIN)/python -c 'import featherbench as f, os, sys; sys.exit(not os.path.samefile(f.__path__[0], "src/featherbench"))' \
		2>/dev/null || $(BIN)/pip install --quiet --no-deps --editable .

$(INSTALLED): requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint requirements.txt --editable '.[openvino,ncnn,litert,heic,ray,teacher,dev]'
	touch $@

lint: install ## Run ruff, mypy and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint ## Run the checks and the quick tests
	$(PYTEST)

test-slow: install ## Run the long tests
	$(PYTEST) -m slow

test-gpu: install ## On a CUDA machine: its tests, costs and training speed (DATA=folder with train/)
	$(BIN)/pytest -m cuda
	$(BIN)/featherbench profile squeezenet resnet18 mobilenetv2 shufflenetv2 mobilenetv3_small \
		efficientnet_b0 efficientnetv2_s repvit_m1 mobilenetv4 --threads 4
	$(BIN)/python benchmarks/train_speed.py "$(DATA)" --seconds 1 --rivals baseline \
		--compute '{"cuda_graph": true, "resident_data": true}'

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)
