VENV ?= .venv
PYTHON ?= python3
# On Linux, PyPI's torch brings 4 GB of CUDA. Where no NVIDIA driver could use that, the study takes
# torch from PyTorch's index of CPU builds. `make TORCH_INDEX=` takes PyPI's all the same.
ifeq ($(shell uname -s)$(shell command -v nvidia-smi),Linux)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif

# DVC stages run the `featherbench` on PATH.
export PATH := $(abspath $(VENV))/bin:$(PATH)
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.featherbench-installed
INSTALLED_FOR_STUDY := $(VENV)/.featherbench-installed-for-study
INSTALL := $(BIN)/pip install --constraint requirements.txt
# One test process for each core, each with one thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup
# A VENV that is shared between clones must run this clone's code.
USE_THIS_CLONE := $(BIN)/python -c 'import featherbench as f, os, sys; sys.exit(not os.path.samefile(f.__path__[0], "src/featherbench"))' \
	2>/dev/null || $(BIN)/pip install --quiet --no-deps --editable .

.PHONY: study install lint test test-slow test-gpu help

# A VENV that has the full install keeps it.
study: $(or $(wildcard $(INSTALLED)),$(INSTALLED_FOR_STUDY)) ## Install with no extras, then run the study (the default)
	@$(USE_THIS_CLONE)
	$(BIN)/dvc repro

install: $(INSTALLED) ## Install the package with every extra into VENV
	@$(USE_THIS_CLONE)

$(INSTALLED_FOR_STUDY): requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
ifneq ($(TORCH_INDEX),)
	$(INSTALL) --index-url $(TORCH_INDEX) --no-deps --retries 1 --timeout 20 torch torchvision \
		|| echo "No torch came from $(TORCH_INDEX), so it comes from pip's usual index."
endif
	$(INSTALL) --editable .
	touch $@

$(INSTALLED): requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.[openvino,ncnn,litert,heic,ray,teacher,dev]'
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
	$(BIN)/python benchmarks/train_speed.py "$(DATA)" --rounds 3 --seconds 2 --rivals baseline

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)
