# make                   build/kiln, build/libkiln.so and build/libkiln.a
# make demo [MODEL=FILE] build an engine for the example model or for yours, then run and time it
# make test              the C tests and the Python tests; those that need a GPU are skipped without one
# make test-hosts        the tests inside other frameworks, which it installs; HOSTS="torch ray" picks some
# make onnxruntime       the provider for ONNX Runtime, whose headers it fetches from conda-forge
# make install           the command, the libraries, the headers and the man page, under PREFIX
#
# CMake does the building. ./setup.sh installs what it needs.

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
PYTHON ?= $(firstword $(wildcard $(CURDIR)/.venv/bin/python) $(shell command -v python3))
CMAKE_FLAGS ?=
export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)

KILN = $(BUILD)/kiln
CONFIGURE = cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
COMPILE = cmake --build $(BUILD) --parallel $(JOBS)

.PHONY: all demo onnxruntime test test-build test-c test-python test-hosts install clean
.NOTPARALLEL:

all:
	@command -v cmake >/dev/null || { echo "CMake is missing; run ./setup.sh first" >&2; exit 1; }
	@$(CONFIGURE) >/dev/null
	@$(COMPILE) --target kiln kiln_shared kiln_static

demo: all
ifdef MODEL
	$(KILN) build "$(patsubst ~/%,$(HOME)/%,$(MODEL))" -o $(BUILD)/demo.kiln
	$(KILN) run $(BUILD)/demo.kiln --random
else
	$(KILN) build examples/digits/digits.onnx -o $(BUILD)/demo.kiln
	$(KILN) run $(BUILD)/demo.kiln --input examples/digits/seven.png --labels=examples/digits/labels.txt --top=3
endif
	$(KILN) bench $(BUILD)/demo.kiln --duration=1

onnxruntime:
	@[ -n "$$ONNXRUNTIME_ROOT" ] || hosts/onnxruntime/fetch-headers $(BUILD)/onnxruntime
	@$(CONFIGURE) >/dev/null
	@$(COMPILE) --target kiln_onnxruntime

test: test-c test-python

test-build:
	@$(PYTHON) -c "import pytest" 2>/dev/null || { echo "pytest is missing; run ./setup.sh first" >&2; exit 1; }
	@$(CONFIGURE) -DKILN_BUILD_TESTS=ON -DKILN_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON) >/dev/null
	@$(COMPILE)

test-c: test-build
	cd $(BUILD) && ctest --parallel $(JOBS) --output-on-failure --no-tests=error

test-python: test-build
	KILN_BUILD_DIR=$(abspath $(BUILD)) $(PYTHON) -m pytest --numprocesses=$(JOBS) --maxprocesses=8

test-hosts: test-build $(if $(HOSTS),$(filter onnxruntime,$(HOSTS)),onnxruntime)
	KILN_BUILD_DIR=$(abspath $(BUILD)) PYTHON=$(PYTHON) tests/hosts/run $(HOSTS)

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

clean:
	rm -rf $(BUILD)
