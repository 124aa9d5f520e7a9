"""Reads the few parts of an ELF file that diagnosis needs.

Nothing is mapped: a file that is rebuilt meanwhile would kill the kernel with SIGBUS.
"""

import os
import struct
from dataclasses import dataclass
from typing import Any

MAGIC = b"\x7fELF"
CUDA_MACHINE = 190
_64_BIT_LITTLE_ENDIAN = b"\x02\x01"
_HEADER = struct.Struct("<8xB9xH20xQI6xHHH")
_SECTION = struct.Struct("<II16xQQI20x")
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_NO_BITS = 8
_EXTENDED_INDEX = 0xFFFF
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_LONGEST_TEXT = 1 << 16
_LONGEST_TABLE = 1 << 26


class Unreadable(Exception):
    """The text completes "It ...", as in "is damaged"."""


class File:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.size = os.fstat(descriptor).st_size

    def read(self, offset: int, length: int) -> bytes:
        is_sane = length <= _LONGEST_TABLE and offset + length <= self.size
        data = os.pread(self._descriptor, length, offset) if is_sane else b""
        if len(data) != length:
            raise Unreadable("is damaged or cut short: it points beyond its own end")
        return data

    def read_at_most(self, offset: int, length: int) -> bytes:
        return self.read(offset, max(min(length, self.size - offset), 0))

    def unpack(self, layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size))


@dataclass(frozen=True)
class Section:
    offset: int
    size: int
    link: int


@dataclass(frozen=True)
class Links:
    """What the dynamic loader is told."""

    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()


class Elf:
    def __init__(self, file: File) -> None:
        if file.read(len(MAGIC), 2) != _64_BIT_LITTLE_ENDIAN:
            raise Unreadable("is not built for a 64-bit, little-endian machine")
        self._file = file
        self.abi, self.machine, table, self.flags, entry_size, count, names = file.unpack(_HEADER, 0)
        if table == 0 or entry_size != _SECTION.size:
            raise Unreadable("has no table of sections, by which to find its GPU code")
        # Numbers too large for the header are kept in the first section.
        *_, large_count, large_names = file.unpack(_SECTION, table)
        count, names = count or large_count, large_names if names == _EXTENDED_INDEX else names
        rows = list(_SECTION.iter_unpack(file.read(table, count * _SECTION.size)))
        self._sections = [Section(at, 0 if kind == _NO_BITS else size, to) for _, kind, at, size, to in rows]
        name_table = self._section(names)
        text = file.read(name_table.offset, name_table.size)
        self.sections = {
            text[row[0] : text.find(b"\0", row[0])].decode(errors="replace"): section
            for row, section in zip(rows, self._sections, strict=True)
        }

    def links(self) -> Links:
        dynamic = self.sections.get(".dynamic")
        if dynamic is None:
            return Links()
        strings = self._section(dynamic.link)
        table = self._file.read(dynamic.offset, dynamic.size - dynamic.size % _DYNAMIC_ENTRY.size)
        texts: dict[int, list[str]] = {tag: [] for tag in (_NEEDED, _SONAME, _RPATH, _RUNPATH)}
        for tag, value in _DYNAMIC_ENTRY.iter_unpack(table):
            if tag in texts:
                raw = self._file.read_at_most(strings.offset + value, _LONGEST_TEXT)
                texts[tag].append(os.fsdecode(raw.partition(b"\0")[0]))
        rpath, runpath = (
            tuple(dict.fromkeys(filter(None, ":".join(texts[tag]).split(":")))) for tag in (_RPATH, _RUNPATH)
        )
        return Links(next(iter(texts[_SONAME]), None), tuple(texts[_NEEDED]), rpath, runpath)

    def _section(self, index: int) -> Section:
        if index >= len(self._sections):
            raise Unreadable("is damaged: it refers to a section that it lacks")
        return self._sections[index]
