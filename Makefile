PYTHON ?= python3
BIN := .venv/bin
UV := build/uv/bin/uv
# With 0, each module is compiled when it is first imported, and most never are.
COMPILE ?= 1
PROTOS_OUT ?= shared
IMAGE ?= grail
TARGET ?= cpu
ANSWERS := build/demo-answers
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)

# Without cached bytecode, each process takes twice as long to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install install-small first-report install-servers demo demo-answers demo-game demo-cluster test test-browser test-cluster test-node bench bench-gpu bench-scale lint protos image

install: .venv/installed

.venv/installed: pyproject.toml
	PYTHON=$(PYTHON) tools/install-uv
	$(UV) venv --quiet --seed --allow-existing --python $(PYTHON) .venv
	UV_COMPILE_BYTECODE=$(COMPILE) $(UV) pip install --python .venv --editable ".[dev]"
	touch $@

install-small:
	PYTHON=$(PYTHON) tools/install-uv
	$(UV) venv --quiet --seed --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --python .venv --excludes tools/small-excludes.txt --editable .

install-servers:
	PYTHON=$(PYTHON) tools/install-vllm
	tools/install-kafka
	tools/install-programs

first-report: install-small
	$(BIN)/grail import example-market --out build/first-report/data --overwrite
	$(BIN)/grail run build/first-report/data --out build/first-report/run --overwrite

demo: install
	$(BIN)/grail import example --out build/demo/data --overwrite
	$(BIN)/grail run build/demo/data --out build/demo/run --overwrite
	$(BIN)/grail simulate build/demo/run build/demo/data --scenario example-world \
		--out build/demo/simulation --overwrite

demo-answers: install
	$(BIN)/grail import example-survey --out $(ANSWERS)/earlier --overwrite
	$(BIN)/grail import example-survey --out $(ANSWERS)/study --people 2000 --pilot 200 --overwrite
	$(BIN)/grail init $(ANSWERS)/study/pilot --overwrite
	$(BIN)/grail train $(ANSWERS)/earlier --respondent logit --out $(ANSWERS)/model --overwrite
	$(BIN)/grail game $(ANSWERS)/study/everyone --model $(ANSWERS)/model --out $(ANSWERS)/simulated --overwrite
	$(BIN)/grail validate $(ANSWERS)/simulated $(ANSWERS)/study/pilot --out $(ANSWERS)/checked --overwrite
	$(BIN)/grail power $(ANSWERS)/checked --question levy --effect 0.3

demo-game: install
	$(BIN)/grail personas generate --model HuggingFaceTB/SmolLM2-135M --count 6 --answer-tokens 32 \
		--out build/demo-game/personas.jsonl
	$(BIN)/grail game dictator-2019 --model HuggingFaceTB/SmolLM2-135M --people 6 \
		--personas build/demo-game/personas.jsonl --out build/demo-game/run --overwrite
	$(BIN)/grail power build/demo-game/run --effect 0.5

demo-cluster: install
	tools/install-kafka
	$(BIN)/python -m tools.demo_cluster build/demo-cluster

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-browser: install
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/browser

test-cluster: install install-servers
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/cluster --numprocesses 2 --dist loadgroup -m "not whole"
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/cluster --numprocesses 2 --dist loadgroup -m whole

test-node: install
	tools/install-node
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/node/cuda
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.node

bench: install
	PYTHON=$(PYTHON) tools/install-vllm
	tools/install-kafka
	$(BIN)/python -m tests.benchmarks.speed
	$(BIN)/python -m tests.benchmarks.fairness
	$(BIN)/python -m tests.benchmarks.sharing

bench-gpu: install
	$(BIN)/pytest tests/lm/test_passes.py tests/lm/test_scoring.py
	$(BIN)/python -m tests.benchmarks.speed.gpu

bench-scale: install
	$(BIN)/python -m tests.benchmarks.scale.people
	$(BIN)/python -m tests.benchmarks.scale.reading
	$(BIN)/python -m tests.benchmarks.scale.items
	$(BIN)/python -m tests.benchmarks.scale.widths
	$(BIN)/python -m tests.benchmarks.scale.answers
	$(BIN)/python -m tests.benchmarks.scale.groups

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

protos: install
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=$(PROTOS_OUT) --pyi_out=$(PROTOS_OUT) \
		--grpc_python_out=$(PROTOS_OUT) protos/grail/v1/*.proto

image:
	docker build --target $(TARGET) --tag $(IMAGE):$(VERSION)-$(TARGET) .
