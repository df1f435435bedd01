"""One run's recording: what the rewritten code reports to, and the files that it ends in."""

import ast
import json
import os
import sys
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from functools import cache, partial
from importlib.util import decode_source
from pathlib import Path
from typing import Final

from torch import nn

from shapesafe.dryrun.events import Handlers
from shapesafe.dryrun.script.options import Job
from shapesafe.dryrun.script.recording.calls import Calls, CallTypes, Function, Invocation
from shapesafe.dryrun.script.recording.lines import Lines
from shapesafe.dryrun.script.recording.probes import Probe, settings_of
from shapesafe.dryrun.script.recording.records import (
    CALLS,
    LINES,
    RESULT,
    FunctionCalls,
    RecordedCall,
    RecordedCalls,
)
from shapesafe.dryrun.script.recording.rewriting import Rewriter
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.static.project.last_run import Sighting, checksums

_MOST_OPERATORS_OF_FUNCTION: Final = 2_000
"""A function that runs more is a training loop or the like, unless it is a module's method."""


class Recorder:
    def __init__(self, job: Job, session: ScriptSession) -> None:
        self._job, self._session, self._process = job, session, os.getpid()
        self.lines, self.calls = Lines(session.made_up_sizes), Calls(session)
        self._checksums: dict[str, list[int]] = {}
        self._places: dict[str, dict[tuple[int, ...], int]] = defaultdict(dict)
        self._probed: dict[Function, list[RecordedCall]] = defaultdict(list)
        self._fixed: dict[Function, set[int]] = {}
        self._settings_of = cache(lambda construction: settings_of(construction).numbers())

    def rewrite(self, text: str | bytes, file: str, tree: ast.Module) -> None:
        """`file` may be a notebook's cell."""
        source = text if isinstance(text, str) else decode_source(text)
        self._checksums[file] = checksums(source.split("\n"))
        places = self._places[file]

        def add_place(node: ast.expr | ast.stmt, first: int, last: int) -> int:
            key = node.lineno, node.col_offset, first, last
            if key not in places:  # The script may import itself.
                places[key] = self.lines.add_place()
            return places[key]

        add_function = partial(self.calls.add_function, file) if self._job.records_calls else None
        Rewriter(add_place, add_function).rewrite(tree)

    def save(self, notebook: str, cells: dict[str, int]) -> None:
        """Call it from any thread. `cells` are the files that are parts of `notebook`."""
        if os.getpid() != self._process:
            return
        runs: dict[str, dict[str, list[object]]] = {}
        for file, sums in list(self._checksums.items()):
            run = runs.setdefault(notebook if file in cells else file, defaultdict(list))
            above = len(run["checksums"])
            run["checksums"] += sums
            run["sightings"] += [
                Sighting(above + line, offset, above + first, above + last, text)
                for (line, offset, first, last), number in list(self._places[file].items())
                if (text := self.lines.text(number))
            ]
        self._write(LINES, {file: run for file, run in runs.items() if run["sightings"]})

    def probe(self) -> None:
        """After the report: it calls the user's code again, so nothing can be judged any more."""
        if not self._job.records_calls or os.getpid() != self._process:
            return
        session = self._session
        sys.setprofile(None)
        session.handlers = Handlers()
        session.modules[:] = [nn.Module()]  # Within a module, no loop is skipped.
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
            for function in list(self.calls.functions):
                if function.samples:
                    self._probe(function)
        self._save_calls()

    def _probe(self, function: Function) -> None:
        fixed = []
        for sample in function.samples.values():
            if not _is_worth_probing(function, sample):
                return
            probe = Probe(sample, self.calls, self._session)
            is_sure = probe.explore()
            for outcome in probe.outcomes:
                *inner, (_, own) = outcome.calls
                self._probed[function].append(
                    RecordedCall(dict(own.values), outcome.settings, True)
                )
                for callee, signature in dict.fromkeys(inner):
                    self._probed[callee].append(self._call(signature, is_probe=True))
            fixed.append(probe.fixed_sizes() if is_sure else set())
        self._fixed[function] = set.intersection(*fixed)

    def _call(self, signature: CallTypes, is_probe: bool) -> RecordedCall:
        built = self._settings_of(signature.construction) if signature.construction else {}
        return RecordedCall(dict(signature.values), built | dict(signature.numbers), is_probe)

    def _save_calls(self) -> None:
        functions = []
        for function in self.calls.functions:
            signatures = list(function.signatures)
            calls = [self._call(signature, is_probe=False) for signature in signatures]
            is_of_module = any(one.module is not None for one in function.samples.values())
            is_of_module |= any(signature.construction for signature in signatures)
            if function.samples or is_of_module:
                calls = list({repr(c): c for c in (*calls, *self._probed[function])}.values())
                fixed = sorted(self._fixed.get(function, ()))
                functions.append(
                    FunctionCalls(
                        function.file, function.line, is_of_module, calls, fixed, function.sizes
                    )
                )
        self._write(CALLS, vars(RecordedCalls(functions, self._checksums)))

    def _write(self, name: str, content: object) -> None:
        draft = Path(self._job.folder, f"{name}.draft")
        draft.write_text(json.dumps(content, default=vars), encoding="ascii")
        draft.replace(draft.with_name(name))


def _is_worth_probing(function: Function, sample: Invocation) -> bool:
    """One that returns nothing is called for its effects."""
    results = (dict(signature.values)[RESULT] for signature in function.signatures)
    if function.name.startswith("__") and function.name != "__call__":
        return False
    if sample.module is not None and function.name == "forward":
        return True
    is_cheap = sample.module is not None or sample.operators <= _MOST_OPERATORS_OF_FUNCTION
    return is_cheap and any(result.kind != "none" for result in results)
