# Each target makes what it needs. A fresh machine needs only Python 3.11+, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
PACKAGE ?= .
BIN := $(VENV)/bin
CORE := pyproject.toml setup.py $(wildcard arrow_tfr/_wire/*.pyx arrow_tfr/_wire/*.pxd arrow_tfr/_wire/*.h)

.PHONY: demo test test-all lint docs interop frameworks fuzz wheels test-platforms
.PHONY: bench bench-scale bench-remote bench-queries bench-messages bench-upkeep bench-stats bench-training bench-views bench-engines bench-cores

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not slow" $(ARGS)

test-all: $(VENV)/.test
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

docs: $(VENV)/.installed
	$(BIN)/pip install -q "mkdocs<2" "mkdocstrings[python]"
	$(BIN)/mkdocs build

wheels:
	packaging/wheels $(ARGS)

test-platforms: wheels
	packaging/test-platforms $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint arrow_tfr/_wire/*.pyx arrow_tfr/_wire/*.pxd
	$(BIN)/mypy

# The frameworks get an environment of their own, so that nothing else can come to depend on them.
interop: frameworks
	SPARK_LOCAL_IP=127.0.0.1 .venv-interop/bin/pytest -n 2 --dist loadfile tests/interop tests/test_doc*.py \
		-k "interop or frameworks" --require frameworks $(ARGS)

frameworks:
	test -d .venv-interop || $(PYTHON) -m venv .venv-interop
	.venv-interop/bin/pip install -q "$(PACKAGE)[s3,spark,polars,duckdb,report,images,proto]" pytest pytest-timeout pytest-xdist \
		tensorflow-cpu tensorflow-datasets importlib_resources torch==2.13.0 grain array-record tfrecord \
		datasets playwright lightning accelerate jax

bench: $(VENV)/.installed .venv-peers/.installed
	$(BIN)/python benchmarks/speed.py .venv-peers/bin/python $(ARGS)

bench-scale: $(VENV)/.test
	$(BIN)/python benchmarks/scale.py $(ARGS)

bench-cores: $(VENV)/.installed
	mkdir -p build && $(CC) -O2 -shared -fPIC benchmarks/cores.c -o build/cores.so
	LD_PRELOAD=$(CURDIR)/build/cores.so $(BIN)/python benchmarks/cores.py

bench-remote: $(VENV)/.test
	PYTHONPATH=tests $(BIN)/python benchmarks/remote.py $(ARGS)

bench-queries bench-messages bench-upkeep bench-stats: bench-%: $(VENV)/.test
	$(BIN)/pip install -q deltalake
	$(BIN)/python benchmarks/$*.py

bench-training bench-views bench-engines: bench-%: frameworks
	PYTHONPATH=tests .venv-interop/bin/python benchmarks/$*.py

fuzz:
	PYTHON=$(PYTHON) fuzz/run $(ARGS)

$(VENV)/.installed: $(CORE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test: $(CORE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[test]"
	touch $(VENV)/.installed $@

$(VENV)/.lint: $(VENV)/.test
	$(BIN)/pip install -q ruff cython-lint mypy
	touch $@

.venv-peers/.installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q tensorflow tfx-bsl
	touch $@
