"""Where `NameTable` is for parameter tuples that the first release pickled."""

from shapesafe.params.name_table import NameTable as Roster

__all__ = ["Roster"]
