"""The Python in a Jupyter notebook, with IPython's own syntax blanked out line for line."""

import ast
import json
import re
import warnings
from dataclasses import dataclass

# The bodies of other cell magics are not Python, or do not run in the notebook's namespace.
_PYTHON_CELL_MAGICS = {"time", "capture", "prun", "debug"}
_ASSIGNED_MAGIC = r"""(\s*[\w.,:()\[\]'" ]+=\s*)[%!]"""
_HELP_OR_MAGIC = r"\s*([%!?/,;]|[\w.*\[\]]+\?\??\s*$)"
# IPython's line magics and shell aliases, which need no `%`, and those of common extensions.
_AUTOMAGICS = """
    aimport alias autoawait autocall automagic autoreload autosave bookmark cat cd clear colors
    conda config cp debug dirs dotenv edit env gui hist history killbgscripts ldir less lf lk ll
    load load_ext loadpy logstart ls lx macro magic mamba man matplotlib memit micromamba mkdir more
    mv pastebin pdb pdef pdoc pfile pinfo pinfo2 pip popd precision prun psearch psource pushd pwd
    pycat pylab recall reload_ext rep rerun reset reset_selective rm rmdir run save sc set_env sql
    store sx system tensorboard time timeit unalias unload_ext uv watermark who who_ls whos xdel
    xmode
"""
_BARE_MAGIC = rf"\s*({'|'.join(_AUTOMAGICS.split())})\s+[^\s=(]"
_PROMPT = r"^(In \[\d*\]:|\s*\.{3,}:)( |$)"
# Databricks names a cell's language with a line magic.
_OTHER_LANGUAGE = r"%(sql|md|md-sandbox|sh|scala|r|fs)\b"


class NotebookError(ValueError):
    """The file is not a notebook that can be read."""


@dataclass(frozen=True)
class Cell:
    number: int
    """From 1, counting Markdown cells too, as ruff does."""
    lines: tuple[str, ...]
    code: tuple[str, ...]
    """`lines` as plain Python."""
    error: SyntaxError | None = None


def read_cells(data: bytes) -> list[Cell]:
    """The code cells. A notebook in another language has none."""
    notebook = _load(data)
    cells = notebook.get("cells")
    if not isinstance(cells, list):
        if "worksheets" in notebook:
            raise NotebookError("this notebook has format 3; open and save it in Jupyter")
        raise NotebookError("this is not a Jupyter notebook: it has no list of cells")
    if _language(notebook.get("metadata")) not in ("python", "ipython"):
        return []
    code_cells = []
    for number, cell in enumerate(cells, 1):
        kind = cell.get("cell_type") if isinstance(cell, dict) else None
        if kind == "code":
            lines = _cell_lines(number, cell.get("source"))
            is_python = _is_python(cell.get("metadata"))
            code_cells.append(_to_python(number, lines) if is_python else _blank(number, lines))
        elif kind not in ("markdown", "raw"):
            raise NotebookError(f"cell {number} of this notebook is damaged: its type is {kind!r}")
    return code_cells


def _load(data: bytes) -> dict[str, object]:
    if not data.strip():
        return {"cells": []}  # editors create notebooks as empty files
    try:
        notebook = json.loads(data)
    except UnicodeDecodeError:
        raise NotebookError("this notebook is not valid UTF-8; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        if b"\n<<<<<<< " in data:
            raise NotebookError("this notebook has an unresolved merge conflict") from None
        raise NotebookError(f"this notebook is not valid JSON: {error}") from None
    return notebook if isinstance(notebook, dict) else {}


def _language(metadata: object) -> str:
    for table, key in (("kernelspec", "language"), ("language_info", "name")):
        section = metadata.get(table) if isinstance(metadata, dict) else None
        if isinstance(section, dict) and isinstance(name := section.get(key), str) and name:
            return name.lower().rstrip("0123456789. ")
    return "python"


def _is_python(metadata: object) -> bool:
    """Whether a cell is Python, going by what editors that mix languages note in its metadata."""
    match metadata:
        case (
            {"vscode": {"languageId": str(language)}}
            | {"polyglot_notebook": {"kernelName": str(language)}}
            | {"microsoft": {"language": str(language)}}
            | {"language": str(language)}
        ):
            return language.lower().startswith(("python", "ipython", "pyspark"))
        case {"deepnote_cell_type": "sql"} | {"type": "sql"} | {"datalore": {"type": "SQL"}}:
            return False
    return True


def _blank(number: int, lines: list[str]) -> Cell:
    return Cell(number, tuple(lines), ("",) * len(lines))


def _cell_lines(number: int, source: object) -> list[str]:
    if isinstance(source, list) and all(isinstance(part, str) for part in source):
        source = "".join(source)
    if not isinstance(source, str) or "\0" in source:
        raise NotebookError(f"cell {number} of this notebook is damaged: its source is not text")
    source = source.encode(errors="replace").decode()  # JSON allows lone surrogates
    lines = re.split(r"\r\n|\r|\n", source)
    # IPython removes the first line's indentation from the whole cell, and pasted prompts.
    first = next((line for line in lines if line.strip()), "")
    lines = [line.removeprefix(_indentation(first)) for line in lines]
    if first.lstrip().startswith(">>>"):
        return [re.sub(r"^(>>>|\.\.\.)( |$)", "", line) for line in lines]
    if re.match(r"In \[\d*\]:", first.lstrip()):
        return [re.sub(_PROMPT, "", line) for line in lines]
    return lines


def _to_python(number: int, lines: list[str]) -> Cell:
    first = next((line for line in lines if line.strip() and not line.startswith("#")), "")
    magic = re.match(r"%%(\w+)", first)
    if magic and magic[1] not in _PYTHON_CELL_MAGICS:
        return _blank(number, lines)
    # Only a line that Python rejects is taken for a magic, so `%` in a string or after a bracket
    # stays what it is.
    code = list(lines)
    while error := _syntax_error(code):
        if not _blank_magic(code, min(error.lineno or 1, len(code)) - 1):
            break
    if error and re.match(_OTHER_LANGUAGE, first):
        return _blank(number, lines)
    return Cell(number, tuple(lines), tuple(code), error)


def _syntax_error(code: list[str]) -> SyntaxError | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse("\n".join(code))
    except SyntaxError as error:
        return error
    except (RecursionError, MemoryError):
        return SyntaxError("the code is nested too deeply")
    return None


def _blank_magic(code: list[str], index: int) -> bool:
    """Replace the magic at `index` with Python that binds the same names, if there is one."""
    line = code[index]
    indentation, statement = _indentation(line), line.lstrip()
    # As wide as "%time ", so the statement, which may assign, keeps its columns.
    timed = f"if 1: {statement.removeprefix('%time ')}"
    if statement.startswith("%time ") and not _syntax_error([timed]):
        code[index] = indentation + timed
    elif assigned := re.match(_ASSIGNED_MAGIC, line):
        code[index] = f"{assigned[1]}get_ipython()"
    elif re.match(_HELP_OR_MAGIC, line) or re.match(_BARE_MAGIC, line):
        code[index] = f"{indentation}pass"
    else:
        return False
    while line.endswith("\\") and index + 1 < len(code):
        index += 1
        line, code[index] = code[index], ""
    return True


def _indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
