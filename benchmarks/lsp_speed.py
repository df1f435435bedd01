"""The language server's time from an edit to its diagnostics, beside Pyrefly's; its memory. Linux.

An edit puts a line that cannot work into a random function, and the next takes it out again.
"""

import argparse
import ast
import json
import os
import random
import re
import shutil
import sysconfig
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.checker_speed import resident_bytes
from tests.editor.client import SERVER, Client

ROOT = Path(__file__).parents[1]
PARTS = ["benchmarks/cases/translator.py", "editors/sample/model.py"]
PARTS += [f"examples/{name}.py" for name in ("llama", "vit", "unet")]
MISTAKE = "torch.ones(2, 3) @ torch.ones({}, 5)\n"
NOWHERE = {"line": 0, "character": 0}


def long_model():
    """Five annotated models in one file, each with names of its own."""
    texts = []
    for number, part in enumerate(PARTS):
        text = (ROOT / part).read_text()
        names = "|".join(re.findall(r"^(?:class|def) (\w+)", text, re.MULTILINE))
        texts.append(re.sub(rf"(?<![\w.])({names})\b(?!=)", rf"\g<1>{number}", text))
    return "\n".join(texts)


def places(text, count):
    """The rows, with their indentation, at which the bodies of random functions start."""
    functions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    bodies = [node.body[ast.get_docstring(node) is not None :] for node in functions]
    starts = [body[0] for body in bodies if body]
    # Most of a library's functions only name a variant of a model, and are quick to check.
    weights = [body[-1].end_lineno - body[0].lineno + 1 for body in bodies if body]
    chosen = random.Random(0).choices(starts, weights, k=count)
    return [(node.lineno - 1, " " * node.col_offset) for node in chosen]


def cpu_seconds(client):
    tasks = Path(f"/proc/{client.process.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def timed_edit(client, uri, row, text):
    """Seconds and CPU seconds until the row's diagnostics are right, and until all is checked."""

    def is_shown():
        rows = (one["range"]["start"]["line"] for one in client.diagnostics[uri])
        return client.is_fresh(uri) and (not text or row in rows)

    start, cpu = time.perf_counter(), cpu_seconds(client)
    client.change(uri, text, (row, 0), (row + (not text), 0))
    # Our answer to a request waits for the whole check, and so ends the wait for a missed mistake.
    asked = client.ask("textDocument/hover", textDocument={"uri": uri}, position=NOWHERE)
    client.until(lambda: is_shown() or (client.has_answered(asked) and client.is_fresh(uri)))
    first, is_caught = (client.received_at - start, cpu_seconds(client) - cpu), is_shown()
    client.response(asked)
    whole = client.received_at - start, cpu_seconds(client) - cpu
    time.sleep(0.1)
    return first, max(first, whole), is_caught


def compare(title, file, servers, edits):
    text, root = file.read_text(), next(up for up in file.parents if (up / "pyrefly.toml").exists())
    clients = {name: Client(root, command) for name, command in servers.items()}
    results = {name: [] for name in clients}
    uri = file.as_uri()
    for client in clients.values():
        client.open(file, text)
        client.until(lambda client=client: client.is_fresh(uri))
    for number, (row, indentation) in enumerate(places(text, edits // 2)):
        for name, client in clients.items():
            for line in (indentation + MISTAKE.format(4 + number), ""):
                results[name].append(timed_edit(client, uri, row, line))
    print(f"{title}, {text.count(chr(10)):,} lines, {edits} edits, load {os.getloadavg()[0]:.1f}")
    for name, rows in results.items():
        clients[name].close()
        first, whole, caught = zip(*rows, strict=True)
        print(f"  {name}: shows {sum(caught[::2])} of {edits // 2} mistakes")
        for what, pairs in (("the edit's diagnostics", first), ("the whole file", whole)):
            seconds, cpu = (
                [1000 * value for value in column] for column in zip(*pairs, strict=True)
            )
            print(
                f"    {what}: median {median(seconds):.0f} ms ({median(cpu):.0f} ms of CPU), "
                f"90th percentile {quantiles(seconds, n=10)[-1]:.0f} ms"
            )


def latency(folder, arguments):
    peer = arguments.pyrefly.resolve()
    servers = {"shapesafe": SERVER, "Pyrefly": [peer / "bin/pyrefly", "lsp"]}
    os.environ["PYREFLY_LOG"] = "warn"
    packages = [*map(str, peer.glob("lib/python3.12/site-packages")), sysconfig.get_path("purelib")]
    settings = f'python-version = "3.12"\nsite-package-path = {json.dumps(packages)}\n'
    for name in ("small", "large"):
        (folder / name).mkdir()
        (folder / name / "pyrefly.toml").write_text(f"{settings}skip-interpreter-query = true\n")
    (model := folder / "small/model.py").write_text(long_model())
    compare("Annotated models (target 100 ms)", model, servers, arguments.edits or 60)
    if arguments.timm is None:
        return
    timm = shutil.copytree(arguments.timm, folder / "large/timm")
    file = timm / "models/vision_transformer.py"
    compare("timm's vision_transformer.py (target 300 ms)", file, servers, arguments.edits or 60)


def memory(folder, arguments):
    text, edits = (ROOT / "examples/vit.py").read_text(), arguments.edits or 1000
    client = Client(folder)
    uri = client.open(folder / "vit.py", text)
    client.open(folder / "train.py", "import vit\nmodel = vit.ViT\n")
    for number, (row, indentation) in enumerate(places(text, edits), 1):
        lines = text.splitlines(keepends=True)
        lines.insert(row, indentation + MISTAKE.format(3 + number % 2 * number))
        client.change(uri, "".join(lines))
        client.hints(uri)
        if number % (edits // 10) == 0:
            print(f"after {number:5,} edits: {resident_bytes(client.process.pid) / 2**20:.1f} MiB")
    client.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("latency", "memory"))
    parser.add_argument("--pyrefly", type=Path, help="the environment that has it")
    parser.add_argument("--timm", type=Path, help="the package's folder")
    parser.add_argument("--edits", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"latency": latency, "memory": memory}[arguments.measure](Path(folder).resolve(), arguments)


if __name__ == "__main__":
    main()
