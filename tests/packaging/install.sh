#!/usr/bin/env bash
# Install the wheel, the sdist and the last commit outside the checkout, and follow the README with
# each. If PYTHON has a torch, it must be kept. Usage: install.sh PYTHON
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$1" -m venv --system-site-packages "$work/venv"
cd "$work"
unset PYTHONPATH
export PATH="$work/venv/bin:$PATH"
torch_file() { python -c 'import torch; print(torch.__version__, torch.__file__)'; }
torch_file 2>/dev/null || pip install --quiet --constraint "$root/constraints.txt" torch
before=$(torch_file)

pip install --quiet build
python -m build --outdir dist "$root" >build.log
python -m zipfile --list dist/*.whl >contents.txt
for file in shapesafe/py.typed shapesafe/stubs/torch/nn/functional.pyi; do
    grep --quiet "$file" contents.txt || { echo "$file is not in the wheel"; exit 1; }
done
cp "$root"/examples/{demo,digits,flowers}.py .
sed 's/(hidden, classes)/(hidden + 1, classes)/' digits.py >wrong.py
printf '[mypy]\nplugins = shapesafe.mypy\nignore_missing_imports = True\n' >mypy.ini
says() { { "${@:2}" 2>&1 || true; } | grep --fixed-strings -- "$1"; }

for source in "$(echo dist/*.whl)[lsp,mypy,examples]" dist/*.tar.gz "git+file://$root"; do
    pip uninstall --quiet --yes shapesafe 2>/dev/null
    pip install --quiet "$source"
    test "$(torch_file)" = "$before"
    shapesafe --version
    python demo.py | tee demo.txt
    grep --quiet 'when: epoch 30, last batch of 20' demo.txt
    printf 'import torch\ndef twice(x):\n    return 2 * x\ntwice(torch.ones(8, 3))\n' >plain.py
    shapesafe annotate --write plain.py
    grep 'def twice(x: Float\[' plain.py
    shapesafe check digits.py plain.py
    shapesafe preflight digits.py:build --device cuda
    request='{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"capabilities":{}}}'
    { printf 'Content-Length: %d\r\n\r\n%s' "${#request}" "$request"; sleep 3; } |
        says inlayHintProvider shapesafe lsp >/dev/null
    mypy digits.py
    says '[shape]' mypy wrong.py
    says 'expected features = 64' python -c 'import digits, torch; digits.build()(torch.ones(2, 63))'
done
echo "All three installs work beside torch $before."
