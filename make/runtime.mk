.PHONY: bench-runtime compare-lens

PEERS := $(VENV)/.peers-installed
$(PEERS): $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt dltype==0.17.0
	touch $@

bench: bench-runtime
bench-runtime: $(PEERS)
	$(BIN)/python -m benchmarks.runtime_calls
	$(BIN)/python -m benchmarks.runtime_models

# TransformerLens pins its own transformers, so it gets an environment to itself.
LENS := build/lens
$(LENS)/.installed:
	$(PYTHON) -m venv $(LENS)
	$(LENS)/bin/pip install --quiet torch==2.13.0 jaxtyping==0.3.11 transformer_lens==4.5.0 --editable .
	touch $@

compare-lens: $(LENS)/.installed
	$(LENS)/bin/python -m benchmarks.transformer_lens_verdicts
