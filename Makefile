PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint bench build sanitize package-check gpu-check

demo: build
	$(BIN)/pyvox demo --out out/demo

test: build
	$(BIN)/pytest -q -n auto --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# BENCH=--record also updates the recorded results; BENCH="-k render" selects.
bench: build
	$(BIN)/pytest -q benchmarks --benchmark-quiet $(BENCH)
	$(if $(findstring --record,$(BENCH)),$(BIN)/python -m benchmarks.page)

# The install compiles in a temporary folder, so it skips the kernels; `build` keeps their objects.
$(INSTALLED): pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q torch==2.13.0
	PYVOX_SKIP_KERNELS=1 $(BIN)/pip install -q -e ".[dev]"
	touch $@

build: $(INSTALLED)
	$(BIN)/python setup.py -q build_ext --inplace

# The op tests on a copy of the package that is built with AddressSanitizer and UBSan. Needs GCC on Linux.
sanitize: $(INSTALLED)
	PYVOX_CXXFLAGS="-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all" \
		$(BIN)/python setup.py -q build --build-base build/sanitize --build-lib build/sanitize/lib
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
		$(BIN)/pytest -q -s -o pythonpath="build/sanitize/lib ." tests/ops tests/data/test_rooms.py \
		-k "(cpu- or threads or garbage or rooms) and not (compile or opcheck)"

# A wheel from the sdist runs the demo in a fresh environment, outside the checkout.
package-check: $(INSTALLED)
	rm -rf dist && $(BIN)/python -m build -q
	set -e; wheel=$$(ls $(CURDIR)/dist/*.whl); folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
		$(BIN)/python -m venv "$$folder/env"; cd "$$folder"; \
		env/bin/pip install -q --no-compile torch==2.13.0 "$$wheel"; \
		env/bin/pyvox demo --out out; env/bin/python -c "import pyvox.kernels"; test -s out/report.html

# Offline, with the packages that $(PYTHON) already has: the op tests on CUDA, then the GPU benchmarks.
# The tests mostly wait for Triton's compiler, so several share the card.
GPU_WORKERS ?= 8
gpu-check:
	$(PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'make gpu-check needs an NVIDIA GPU')"
	$(PYTHON) setup.py -q build --build-base build/gpu --build-lib build/gpu/lib
	$(PYTHON) -m pytest -q -o pythonpath="build/gpu/lib ." -n $(GPU_WORKERS) --dist worksteal \
		tests/ops tests/test_cuda.py -k "triton or cuda or gpu"
	$(PYTHON) -m pytest -q -o pythonpath="build/gpu/lib ." benchmarks/test_ops.py -k Gpu --benchmark-quiet $(BENCH)
