.PHONY: bench-preflight-cases bench-preflight-speed preflight-transformers sweep-preflight

# Apart from the environment, so that the tests run on what CI has.
TRANSFORMERS := build/transformers/site-packages
WITH_TRANSFORMERS := PYTHONPATH=$(TRANSFORMERS) $(BIN)/python

$(TRANSFORMERS)/.installed: | $(READY)
	$(BIN)/pip install --quiet --upgrade --constraint constraints.txt --target $(TRANSFORMERS) \
		transformers==5.27.1
	touch $@

bench: bench-preflight-cases bench-preflight-speed preflight-transformers

bench-preflight-cases: $(READY)
	@echo "Target: every bug caught, no false alarm"
	$(BIN)/python benchmarks/score_bugs.py preflight benchmarks/cases/bugs
	@echo "Target: 98% right, no false alarm"
	$(BIN)/python benchmarks/score_cuda.py benchmarks/cases/cuda/operators.jsonl
	@echo "Target: 7 of 8 within 10%"
	$(BIN)/python benchmarks/score_cuda.py benchmarks/cases/cuda/memory.jsonl

bench-preflight-speed: $(TRANSFORMERS)/.installed
	$(WITH_TRANSFORMERS) -m benchmarks.preflight_speed llama
	$(WITH_TRANSFORMERS) -m benchmarks.preflight_speed gpt2

preflight-transformers: $(TRANSFORMERS)/.installed
	$(WITH_TRANSFORMERS) -m benchmarks.preflight_transformers

sweep-preflight: $(READY)
	$(BIN)/python -m benchmarks.preflight_operators
