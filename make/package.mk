.PHONY: test-package test-pyright

test-package:
	tests/packaging/install.sh $(PYTHON)

test-pyright: $(READY)
	$(BIN)/pip install --quiet pyright==1.1.414
	$(BIN)/pyright --pythonpath $(BIN)/python examples

.PHONY: record-interface

RELEASE ?= e7e26da

# What tests/released holds every later commit to. Run it once for each release.
record-interface: $(READY)
	rm -rf build/release && mkdir -p build/release
	git archive $(RELEASE) src stubs | tar -x -C build/release
	PYTHONPATH=build/release/src $(BIN)/python -m tests.released.interface > tests/released/interface.json
	PYTHONPATH=build/release/src $(BIN)/python -m tests.released.test_pickles
