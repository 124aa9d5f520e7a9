"""Lists the GPU code in fat binaries, of which nvcc writes one for each source file.

Each is a header and a row of entries: a cubin or PTX, for one architecture. An entry's own header is never
compressed and says all that matters, so large code is stepped over unread. NVIDIA does not document the
layout; this is what nvcc writes.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from jupyter_gpushare.doctor.binaries.elf import Elf, File, Unreadable
from jupyter_gpushare.doctor.binaries.targets import Target, Variant, Version, cuda_of_ptx

MAGIC = b"\x50\xed\x55\xba"
_HEADER = struct.Struct("<4s2xHQ")
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_SPECIFIC, _FAMILY = 1 << 20, 1 << 21
_PADDING_STEP = 4096
_SMALL_CUBIN = 1 << 14
# A cubin with a single instruction is larger.
_EMPTY_CUBIN = 1400
_TOOLKIT_NOTE = re.compile(rb"Cuda compilation tools, release (\d+)\.(\d+)")
_FIRST_WIDE_ABI = 8


@dataclass(frozen=True)
class Module:
    targets: frozenset[Target]
    toolkit: Version | None
    """The CUDA release that built it, where it says."""


def read_modules(file: File, start: int, end: int) -> Iterator[Module]:
    """Without those that hold no function: linking adds one such, often for another architecture."""
    while (start := _skip_padding(file, start, end)) < end:
        magic, header_size, size = file.unpack(_HEADER, start)
        first, start = start + header_size, start + header_size + size
        if magic != MAGIC or header_size < _HEADER.size or start > end:
            raise Unreadable("is damaged: its GPU code is not laid out as nvcc writes it")
        if module := _module(file, first, start):
            yield module


def read_cubin(file: File, elf: Elf) -> Module:
    """For a cubin that is a file of its own."""
    number = elf.flags >> (8 if elf.abi >= _FIRST_WIDE_ABI else 0) & 0xFF
    note = elf.sections.get(".note.nv.tkinfo")
    text = file.read(note.offset, note.size) if note else b""
    variant: Variant = "a" if re.search(rb"-arch sm_\d+a", text) else ""
    return Module(frozenset({Target(False, divmod(number, 10), variant)}), _toolkit(text))


def _module(file: File, start: int, end: int) -> Module | None:
    targets, toolkit, has_seen_cubin = set(), None, False
    while start < end:
        kind, header_size, size, minor, major, number, flags, unpacked_size = file.unpack(_ENTRY, start)
        code, start = start + header_size, start + header_size + size
        if header_size < _ENTRY.size or start > end:
            raise Unreadable("is damaged: a piece of its GPU code overruns its place")
        variant: Variant = "a" if flags & _SPECIFIC else "f" if flags & _FAMILY else ""
        if kind == _PTX:
            release = cuda_of_ptx((major, minor))
            targets.add(Target(True, divmod(number, 10), variant, release))
            toolkit = toolkit or release
        elif kind == _CUBIN:
            targets.add(Target(False, divmod(number, 10), variant))
            if not has_seen_cubin:
                beginning = b"" if unpacked_size else file.read(code, min(size, _SMALL_CUBIN))
                is_whole = len(beginning) == size
                if (is_whole and b".text." not in beginning) or 0 < unpacked_size < _EMPTY_CUBIN:
                    return None
                toolkit, has_seen_cubin = _toolkit(beginning) or toolkit, True
    return Module(frozenset(targets), toolkit) if targets else None


def _toolkit(cubin: bytes) -> Version | None:
    match = _TOOLKIT_NOTE.search(cubin)
    return (int(match[1]), int(match[2])) if match else None


def _skip_padding(file: File, start: int, end: int) -> int:
    while start < end:
        block = file.read(start, min(_PADDING_STEP, end - start))
        rest = block.lstrip(b"\0")
        start += len(block) - len(rest)
        if rest:
            break
    return start
