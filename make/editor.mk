# The editors and Pyrefly's Python come from conda-forge, so their targets need micromamba.
# The extension needs Node.js 20 and npm, and its test Chromium.
.PHONY: vsix test-editors test-vscode test-neovim screenshot bench-lsp

EDITORS := build/editors
VSIX := dist/shapesafe.vsix
SCREENSHOT := build/editor.png
CHROMIUM ?= $(shell command -v chromium || command -v chromium-browser || command -v google-chrome)

vsix: $(VSIX)

editors/vscode/node_modules/.installed: editors/vscode/package-lock.json
	cd editors/vscode && npm ci --ignore-scripts --no-audit --no-fund
	touch $@

$(VSIX): editors/vscode/node_modules/.installed $(wildcard editors/vscode/src/* editors/vscode/*.*)
	mkdir -p $(@D)
	cd editors/vscode && npm run --silent package -- --out $(abspath $@)

$(EDITORS)/.installed:
	test -x $(EDITORS)/bin/nvim || micromamba create --quiet --yes --prefix $(abspath $(EDITORS)) \
		--channel conda-forge code-server=4.114 nvim=0.12 python=3.12 pip
	touch $@

test-editors: test-vscode test-neovim

test-vscode: $(VSIX) $(EDITORS)/.installed bytecode
	@test -n "$(CHROMIUM)" || { echo "Install Chromium, or name it: make $@ CHROMIUM=PATH"; exit 1; }
	cd editors/vscode && npm run --silent lint
	CODE_SERVER=$(abspath $(EDITORS))/bin/code-server CHROMIUM=$(CHROMIUM) VSIX=$(abspath $(VSIX)) \
		PYTHON=$(abspath $(BIN))/python SCREENSHOT=$(abspath $(SCREENSHOT)) \
		node --test editors/vscode/test/browser.test.js

screenshot: test-vscode
	cp $(SCREENSHOT) docs/editor.png

test-neovim: $(EDITORS)/.installed bytecode
	rm -rf build/neovim && cp -r editors/sample build/neovim && touch build/neovim/pyproject.toml
	cd build/neovim && PATH=$(abspath $(BIN)):$$PATH XDG_STATE_HOME=$$PWD/.state \
		$(abspath $(EDITORS))/bin/nvim --headless -n -i NONE \
		-u $(abspath editors/neovim/shapesafe.lua) -l $(abspath editors/neovim/test.lua)

bench: bench-lsp

# Pyrefly's shape stubs need Python 3.12, and would bring a second torch with their dependencies.
bench-lsp: $(EDITORS)/.installed build/libraries/.installed bytecode
	$(EDITORS)/bin/pip install --quiet --no-deps \
		pyrefly==1.5.3 pyrefly-torch-stubs==1.4.0 pyrefly-shape-extensions==1.4.0
	$(BIN)/python -m benchmarks.lsp_speed latency --pyrefly $(EDITORS) --timm build/libraries/timm
	$(BIN)/python -m benchmarks.lsp_speed memory
