"""Reads a Python file or a notebook as Python itself would, and places findings in it."""

import ast
import codecs
import io
import re
import sys
import tokenize
import warnings
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shapesafe.spec.findings import Code, Finding, Revealed, Severity
from shapesafe.static.project.notebooks import NotebookError, read_cells

_WIDE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# Type aliases, type parameters, template strings and `except A, B`.
_NEWER_SYNTAX = r"""^\s*(type\s+\w+.*=|(async\s+)?(def|class)\s+\w+\[|except\s.*,)|\bt["']"""


@dataclass(frozen=True)
class Listing:
    """A file's lines. In a notebook they are those of its code cells, one after another."""

    path: Path
    lines: tuple[str, ...]
    cells: tuple[tuple[int, int], ...] = ()
    """For each code cell, its first line in `lines` and its number in the notebook."""

    def column(self, line: int, byte_offset: int) -> int:
        """The column, in characters from 1, of an `ast` offset, which counts UTF-8 bytes."""
        text = self.line(line)
        if text.isascii():
            return byte_offset + 1
        return len(text.encode()[:byte_offset].decode(errors="ignore")) + 1

    def line(self, line: int) -> str:
        return self.lines[line - 1] if 0 < line <= len(self.lines) else ""

    def locate(self, line: int) -> tuple[int | None, int]:
        """The cell, if any, and the line as the user's editor numbers it."""
        if not self.cells:
            return None, line
        index = bisect_right(self.cells, line, key=lambda cell: cell[0])
        first, number = self.cells[max(index - 1, 0)]
        return number, line - first + 1

    def line_of(self, finding: Finding) -> int:
        """The inverse of `locate`."""
        first = next((first for first, number in self.cells if number == finding.cell), 1)
        return first + finding.line - 1

    def place(self, line: int) -> str:
        """For messages: "line 9", or "cell 3, line 2"."""
        cell, line = self.locate(line)
        return f"line {line}" if cell is None else f"cell {cell}, line {line}"


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceFile(Listing):
    """A parsed file. The line numbers in `tree` index `lines`, from 1."""

    text: str
    """What was parsed: line ends are "\\n", and a notebook's magics are blanked out."""
    tree: ast.Module

    def __hash__(self) -> int:
        return hash(self.path)

    def finding(
        self,
        node: ast.expr | ast.stmt | ast.arg | ast.keyword,
        severity: Severity,
        code: Code,
        message: str,
        details: Sequence[str] = (),
        revealed: Revealed | None = None,
    ) -> Finding:
        """A finding that underlines `node`, in the right cell and columns."""
        end = None
        if node.end_lineno == node.lineno and node.end_col_offset is not None:
            end = self.column(node.lineno, node.end_col_offset)
        cell, line = self.locate(node.lineno)
        column = self.column(node.lineno, node.col_offset)
        return Finding(
            str(self.path),
            line,
            column,
            severity,
            code,
            message,
            tuple(details),
            end,
            revealed,
            cell,
        )


def read_source(path: Path, unsaved: str | None = None) -> SourceFile | Finding:
    """The parsed file, or the one `syntax` finding that says why there is none.

    `unsaved` is the text to take in place of what is on disk.
    """
    read = _read(path) if unsaved is None else _read_unsaved(path, unsaved)
    if isinstance(read, Finding):
        return read
    listing, text = read
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as invalid escapes: not ours to report
            tree = ast.parse(text)
    except SyntaxError as error:
        return _syntax_finding(listing, error)
    except (RecursionError, MemoryError):
        return _unreadable(path, "the code is nested too deeply for Python's parser")
    return SourceFile(path, listing.lines, listing.cells, text=text, tree=tree)


def read_listing(path: Path) -> Listing:
    """The lines alone, to quote from. An unreadable file has none."""
    read = _read(path)
    return Listing(path, ()) if isinstance(read, Finding) else read[0]


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def _read(path: Path) -> tuple[Listing, str] | Finding:
    try:
        data = path.read_bytes()
    except OSError as error:
        return _unreadable(path, f"cannot read this file: {error.strerror or error}")
    return _read_notebook(path, data) if is_notebook(path) else _read_module(path, data)


def _read_unsaved(path: Path, text: str) -> tuple[Listing, str] | Finding:
    data = text.encode(errors="replace")
    if is_notebook(path):
        return _read_notebook(path, data)
    text = io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    if "\0" in text:
        return _unreadable(path, "this text holds NUL characters, which Python cannot run")
    return Listing(path, tuple(text.removesuffix("\n").split("\n"))), text


def _read_module(path: Path, data: bytes) -> tuple[Listing, str] | Finding:
    if data.startswith(_WIDE_BOMS):
        message = "this file is saved as UTF-16 or UTF-32, which Python cannot run"
        return _unreadable(path, f"{message}; save it as UTF-8")
    if b"\0" in data:
        message = "this file holds NUL bytes, so it is binary, damaged or UTF-16"
        return _unreadable(path, f"{message}; save it as UTF-8")
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # Only the encoding line matters here; a bad byte near it is reported below, with its place.
    head = (_mend_utf8(line) for line in data.split(b"\n", 2)[:2])
    try:
        encoding, _ = tokenize.detect_encoding(lambda: next(head, b""))
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        message = (
            f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}; save "
            "the file as UTF-8, or name its encoding on the first line, as in `# coding: cp1252`"
        )
        column = len(before.rpartition(b"\n")[2].decode(errors="replace")) + 1
        return Finding(str(path), before.count(b"\n") + 1, column, "error", "syntax", message)
    except (SyntaxError, LookupError, UnicodeError) as error:
        return _unreadable(path, f"Python cannot use this file's `# coding:` line ({error})")
    return Listing(path, tuple(text.removesuffix("\n").split("\n"))), text


def _mend_utf8(line: bytes) -> bytes:
    return line.decode(errors="replace").encode() + b"\n"


def _read_notebook(path: Path, data: bytes) -> tuple[Listing, str] | Finding:
    try:
        cells = read_cells(data)
    except NotebookError as error:
        return _unreadable(path, str(error))
    lines: list[str] = []
    code: list[str] = []
    starts: list[tuple[int, int]] = []
    for cell in cells:
        starts.append((len(lines) + 1, cell.number))
        lines += cell.lines
        code += cell.code
        if cell.error:  # found cell by cell, as a bracket left open would swallow the next ones
            return _syntax_finding(Listing(path, cell.lines, ((1, cell.number),)), cell.error)
    return Listing(path, tuple(lines), tuple(starts)), "\n".join(code) + "\n"


def _syntax_finding(listing: Listing, error: SyntaxError) -> Finding:
    at = min(error.lineno or 1, len(listing.lines))
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    message = f"{python} cannot parse this: {error.msg}"
    if re.search(_NEWER_SYNTAX, listing.line(at)) or "f-string" in error.msg:
        message += "; if it is newer syntax, run shapesafe on the Python that runs this file"
    cell, line = listing.locate(at)
    column = max(error.offset or 1, 1)
    end = max(error.end_offset or 0, column + 1) if error.end_lineno == at else column + 1
    file = str(listing.path)
    return Finding(file, line, column, "error", "syntax", message, end_column=end, cell=cell)


def _unreadable(path: Path, message: str) -> Finding:
    return Finding(str(path), 1, 1, "error", "syntax", message)
