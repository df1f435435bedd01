.PHONY: test-package test-pyright

test-package:
	tests/packaging/install.sh $(PYTHON)

test-pyright: $(READY)
	$(BIN)/pip install --quiet pyright==1.1.414
	$(BIN)/pyright --pythonpath $(BIN)/python examples
