"""Makes a Python process look in /proc like the program that it stands in for."""

import ctypes
from pathlib import Path

# Of the fields in /proc/PID/stat, counted from the one after the name.
_ARGUMENTS_START_AND_END = slice(45, 47)


def set_process_title(program: str, *arguments: str) -> None:
    Path("/proc/self/comm").write_text(program)
    fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    start, end = map(int, fields[_ARGUMENTS_START_AND_END] or (0, 0))
    command_line = "\0".join([program, *arguments]).encode()
    # Python has its own copy of the arguments, so the originals are free to be overwritten.
    if len(command_line) < end - start:
        ctypes.memmove(start, command_line.ljust(end - start, b"\0"), end - start)
