# Every target sets up what it needs under .venv and .tools; only Python 3.11+ and make are assumed.
PYTHON ?= python3
BIN := .venv/bin
UV := .tools/uv/bin/uv
STUBS ?= proto

.PHONY: demo test test-lowest test-wheels lint stubs check-stubs lock bench-install

demo: .venv/installed
	$(BIN)/nearfold demo

test: .venv/installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup

# The oldest versions that pyproject.toml allows, on the tests that lean on each library the most.
LOWEST := .tools/lowest
LOWEST_TESTS := tests/cli/files tests/cli/test_demo.py tests/cli/test_evaluate.py \
	tests/cli/test_main.py tests/index/candidates tests/index/text \
	tests/index/storage/test_collection_store.py \
	tests/server/gateway/test_app.py tests/server/gateway/test_faults.py \
	tests/server/rpc/test_admission.py tests/server/rpc/test_slow_callers.py
# That environment has no pandas, with which test_producers.py writes its files.
test-lowest: $(LOWEST)/installed
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels $(LOWEST)/bin/pytest $(LOWEST_TESTS) \
		--ignore tests/cli/files/test_producers.py

test-wheels: .venv/installed
	$(BIN)/pytest tests/wheels/check_wheels.py

lint: .venv/installed check-stubs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs: .tools/protoc/installed
	PATH=.tools/protoc/bin:$$PATH python -m grpc_tools.protoc -Iproto \
		--python_out=$(STUBS) --grpc_python_out=$(STUBS) \
		--mypy_out=quiet:$(STUBS) --mypy_grpc_out=quiet:$(STUBS) proto/nearfold/v1/*.proto

check-stubs:
	rm -rf .tools/stubs && mkdir -p .tools/stubs
	$(MAKE) stubs STUBS=.tools/stubs
	diff -r -x '*.proto' -x '__*' -x py.typed .tools/stubs/nearfold/v1 proto/nearfold/v1

LOCK := $(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
lock: $(UV)
	$(LOCK) pyproject.toml -o requirements.txt
	$(LOCK) pyproject.toml --all-extras --group dev -c requirements.txt -o requirements-dev.txt

bench-install: .venv/installed
	$(UV) pip install --quiet --python $(BIN)/python --group bench -c requirements-dev.txt

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv==0.14.0

.venv/installed: pyproject.toml requirements-dev.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements-dev.txt --editable .
	touch $@

$(LOWEST)/installed: pyproject.toml requirements-dev.txt | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(LOWEST)
	$(UV) pip install --quiet --compile-bytecode --python $(LOWEST)/bin/python \
		--resolution lowest-direct --editable '.[hdf5,images,plot,safetensors]'
	$(UV) pip install --quiet --python $(LOWEST)/bin/python -c requirements-dev.txt \
		hypothesis pytest pytest-asyncio pytest-timeout pytest-xdist
	touch $@

# The generator's version sets every user's lowest protobuf and grpcio, so it stays old and apart.
.tools/protoc/installed: | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .tools/protoc
	$(UV) pip install --quiet --python .tools/protoc/bin/python grpcio-tools==1.71.0 mypy-protobuf==3.6.0
	touch $@
