.PHONY: test-package test-package-oldest test-package-newest test-pyright

test-package:
	tests/packaging/install.sh $(PYTHON)

# Beside a torch that is there already, with nothing else installed. See make/versions.mk.
test-package-oldest test-package-newest: test-package-%:
	test -x build/bare/$*/bin/python || micromamba create --quiet --yes \
		--prefix $(abspath build/bare/$*) --channel conda-forge $(CONDA_$*)
	tests/packaging/install.sh build/bare/$*/bin/python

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
