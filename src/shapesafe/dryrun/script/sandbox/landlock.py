"""Has Linux refuse the writes and connections that Python cannot see.

That covers native code and child processes. Landlock needs no privilege; see landlock(7).
"""

import ctypes
import os
import struct
import sys
from collections.abc import Collection, Iterable
from typing import Final

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_RULE, _PORT_RULE = 1, 2
_NO_NEW_PRIVILEGES: Final = 38
_WRITE_FILE: Final = 1 << 1
_REMOVE_AND_MAKE: Final = sum(1 << bit for bit in range(4, 13))
_REFER, _TRUNCATE = 1 << 13, 1 << 14
_CONNECT_TCP: Final = 1 << 1


def _call(*arguments: int | bytes | None) -> int:
    wide = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    return int(ctypes.CDLL(None).syscall(*wide))


def version() -> int:
    """Of this kernel's Landlock, or 0 if it has none."""
    return max(_call(_CREATE_RULESET, None, 0, 1), 0) if sys.platform == "linux" else 0


def confine(writable: Iterable[str], ports: Collection[int] | None) -> bool:
    """Allow writes only below these folders, and TCP only to these ports unless they are None.

    It holds for this thread and all that it starts. Returns whether the kernel could do it.
    """
    if sys.platform != "linux" or not (abi := version()):
        return False
    writes = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER * (abi >= 2) | _TRUNCATE * (abi >= 3)
    limits_tcp = ports is not None and abi >= 4
    handled = struct.pack("=QQ", writes, _CONNECT_TCP) if limits_tcp else struct.pack("=Q", writes)
    if (ruleset := _call(_CREATE_RULESET, handled, len(handled), 0)) < 0:
        return False
    for folder in filter(os.path.isdir, writable):
        descriptor = os.open(folder, os.O_PATH)
        _call(_ADD_RULE, ruleset, _PATH_RULE, struct.pack("=Qi", writes, descriptor), 0)
        os.close(descriptor)
    for port in ports or () if limits_tcp else ():
        _call(_ADD_RULE, ruleset, _PORT_RULE, struct.pack("=QQ", _CONNECT_TCP, port), 0)
    ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    is_confined = _call(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return is_confined
