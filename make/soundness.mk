.PHONY: soundness

PROGRAMS ?= 10000

soundness: $(READY)
	$(BIN)/python -m tests.static.soundness.sweep --programs $(PROGRAMS)

.PHONY: sweep-layers

sweep-layers: $(READY)
	LAYER_SAMPLE=1000000 $(BIN)/pytest --quiet tests/static/nn/test_against_torch.py
