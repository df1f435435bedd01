#!/usr/bin/env bash
# Install the wheel (built from the sdist), and then the last commit, outside the checkout.
# Each must run all three checks and a training run. Usage: install.sh PYTHON
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$1" -m venv "$work/venv"
cd "$work"
export PATH="$work/venv/bin:$PATH"
pip install --quiet build
python -m build --outdir dist "$root" >build.log
python -m zipfile --list dist/*.whl >contents.txt
for file in shapesafe/py.typed shapesafe/stubs/torch/nn/functional.pyi; do
    grep --quiet "$file" contents.txt || { echo "$file is not in the wheel"; exit 1; }
done
cp "$root"/examples/{demo,digits,flowers}.py .
sed 's/(hidden, classes)/(hidden + 1, classes)/' digits.py >wrong.py

for source in "$(echo dist/*.whl)[mypy,examples]" "git+file://$root"; do
    pip uninstall --quiet --yes shapesafe 2>/dev/null
    pip install --quiet --constraint "$root/constraints.txt" "$source"
    shapesafe --version
    shapesafe check digits.py
    shapesafe preflight digits.py:build --device cuda
    python demo.py
    printf '[mypy]\nplugins = shapesafe.mypy\nignore_missing_imports = True\n' >mypy.ini
    mypy digits.py
    { mypy wrong.py || true; } | grep --fixed-strings '[shape]'
    { python -c 'import digits, torch; digits.build()(torch.ones(2, 63))' 2>&1 || true; } |
        grep 'expected features = 64'
done
echo "Both installs work."
