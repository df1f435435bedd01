"""Texts as the editor has them, and the way between its positions and the checker's."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from shapesafe.editor.lines import unedited
from shapesafe.static.project.sources import Listing, SourceFile

_NEWLINE = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True, eq=False)
class Buffer:
    """One version of a file, or of a notebook's cell."""

    uri: str
    text: str
    version: int | None = None
    is_python: bool = True

    @cached_property
    def lines(self) -> list[str]:
        """Unlike `str.splitlines`, editors and Python do not end a line at a form feed."""
        return _NEWLINE.split(self.text) if "\r" in self.text else self.text.split("\n")

    @cached_property
    def newline(self) -> str:
        return match[0] if (match := _NEWLINE.search(self.text)) else "\n"

    def line(self, row: int) -> str:
        return self.lines[row] if 0 <= row < len(self.lines) else ""

    def rows_in(self, newer: "Buffer") -> dict[int, int]:
        """The row that each unedited line has there."""
        return unedited(self.lines, newer.lines)


class TextPoint(NamedTuple):
    """A place in a buffer, in lines and characters from 0."""

    buffer: Buffer
    row: int
    column: int

    @property
    def offset(self) -> int:
        """In the buffer's text."""
        if not self.row:
            return self.column
        end = next(islice(_NEWLINE.finditer(self.buffer.text), self.row - 1, None), None)
        return end.end() + self.column if end else len(self.buffer.text)


@dataclass(frozen=True, eq=False)
class Document:
    """One version of a file, or of a whole notebook."""

    path: Path
    buffers: tuple[Buffer, ...]
    is_notebook: bool = False

    @classmethod
    def of_closed(cls, source: SourceFile) -> "Document":
        return cls(source.path, (Buffer(source.path.as_uri(), source.text),))

    @cached_property
    def text(self) -> str:
        """As it would be saved."""
        if not self.is_notebook:
            return self.buffers[0].text
        kinds = {True: "code", False: "raw"}
        cells = [{"cell_type": kinds[cell.is_python], "source": cell.text} for cell in self.buffers]
        return json.dumps({"cells": cells})

    def buffer(self, uri: str) -> Buffer | None:
        return next((buffer for buffer in self.buffers if buffer.uri == uri), None)

    def buffer_of(self, cell: int | None) -> Buffer:
        return self.buffers[(cell or 1) - 1]


@dataclass(frozen=True, eq=False)
class Parsed:
    """A document with its syntax tree."""

    document: Document
    source: SourceFile

    def point(self, line: int, column: int) -> TextPoint:
        """Of a line and a column of the source, which count from 1."""
        cell, within = self.source.locate(line)
        buffer = self.document.buffer_of(cell)
        return TextPoint(
            buffer, within - 1, column - 1 + _margin(buffer, within - 1, self.source, line)
        )

    def place(self, point: TextPoint) -> tuple[int, int] | None:
        """The inverse of `point`; None in a cell that holds no code."""
        number = self.document.buffers.index(point.buffer) + 1
        starts = {cell: first for first, cell in self.source.cells}
        if (first := starts.get(number) if self.document.is_notebook else 1) is None:
            return None
        line = first + point.row
        return line, point.column + 1 - _margin(point.buffer, point.row, self.source, line)


def _margin(buffer: Buffer, row: int, listing: Listing, line: int) -> int:
    """What was cut off before parsing: a byte order mark, a prompt, a cell's indentation."""
    return len(buffer.line(row)) - len(listing.line(line))
