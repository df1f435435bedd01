.PHONY: bench-operators sweep-operators

OPBENCH := build/opbench
OPBENCH_SEEDS ?= 0 1 2

$(OPBENCH)/%/truth.json: benchmarks/opbench.py | $(READY)
	$(BIN)/python benchmarks/opbench.py generate --seed $* --out $(@D)

bench: bench-operators
bench-operators: $(READY) $(OPBENCH_SEEDS:%=$(OPBENCH)/%/truth.json)
	$(BIN)/python -m benchmarks.operator_scores $(OPBENCH_SEEDS:%=$(OPBENCH)/%)

# Every variation of every case, where CI takes a sample.
sweep-operators: $(READY)
	OPERATOR_SAMPLE=1000000 $(BIN)/pytest --quiet --numprocesses 2 tests/static/operators
