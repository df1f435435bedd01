"""Dry-run a plain script, train the classifier of `digits.py`, and see two mistakes refused."""

import runpy
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import digits
import torch

import shapesafe as ss

RIGHT, WRONG = "nn.Linear(hidden, classes)", "nn.Linear(hidden // 2, classes)"


def dry_run() -> None:
    print("1. A plain script that would fail in its 31st epoch\n")
    print("$ shapesafe run flowers.py", flush=True)
    command = [sys.executable, "-m", "shapesafe", "run", "flowers.py"]
    if subprocess.run(command, cwd=Path(__file__).parent).returncode != 1:
        sys.exit("The dry run missed it.")


def train() -> None:
    print("\n2. Training on scikit-learn's digits\n")
    torch.manual_seed(0)
    training, held_out = ss.split_data(digits.load(), validation=0.2, seed=0)
    run = ss.train(
        digits.build(),
        ss.AdamW(lr=5e-3),
        loss=digits.loss,
        data=training,
        validation=held_out,
        epochs=30,
        batch_size=64,
    )
    accuracy = run.history["val_accuracy"][-1]
    print(f"held-out accuracy: {accuracy:.1%}")
    if accuracy < 0.95:
        sys.exit("That is below 95%.")


def wrong_layer_size() -> None:
    print(f"\n3. The same model with {WRONG}\n")
    source = Path(digits.__file__).read_text("utf-8").replace(RIGHT, WRONG)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("digits.py").write_text(source, "utf-8")
        print("$ shapesafe check digits.py", flush=True)
        check = subprocess.run([sys.executable, "-m", "shapesafe", "check", "digits.py"])
        if check.returncode != 1:
            sys.exit("The static checker missed it.")

        print("\n>>> ss.train(...)")
        broken = runpy.run_path("digits.py")
        try:
            ss.train(
                broken["build"](), ss.AdamW(), loss=broken["loss"], data=digits.load(), steps=1
            )
        except ss.PreflightError as error:
            print(f"PreflightError: {error}")
        else:
            sys.exit("Preflight missed it.")


def wrong_optimizer() -> None:
    print("\n4. An optimizer that was made for another model\n")
    model, other = digits.build(), digits.Classifier(features=64, classes=20)
    state = ss.init_optimizer(ss.AdamW(), other)
    loss, _ = digits.loss(model, *digits.load())
    print(">>> ss.run_step(model, state, loss)")
    try:
        ss.run_step(model, state, loss)
    except ss.ParameterMismatchError as error:
        print(f"ParameterMismatchError: {error}")
    else:
        sys.exit("The step was taken.")


if __name__ == "__main__":
    dry_run()
    train()
    wrong_layer_size()
    wrong_optimizer()
