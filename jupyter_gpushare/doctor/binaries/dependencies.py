"""Finds the libraries that a file needs, in the dynamic loader's order. Unlike `ldd`, it runs nothing."""

import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from jupyter_gpushare.doctor.binaries.contents import Binary, read_binary

_BUILT_IN_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}")
# The driver has findings of its own.
_DRIVER = ("libcuda.so", "libnvidia-")


@dataclass(frozen=True)
class Missing:
    name: str
    needed_by: Path
    other_versions: tuple[Path, ...]


@dataclass
class Family:
    """A file, and all that it would bring into a process."""

    root: Binary
    needed: list[Binary] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)


class Search:
    def __init__(self, loaded: Sequence[Binary] = ()) -> None:
        """The loader looks no further for a library that is `loaded` already."""
        self._loaded = {binary.links.soname: binary for binary in loaded}

    def family(self, path: Path) -> Family:
        family, seen = Family(read_binary(path)), set()
        waiting: deque[tuple[Binary, list[str]]] = deque([(family.root, [])])
        while waiting:
            binary, inherited = waiting.popleft()
            rpath = [] if binary.links.runpath else [*_expand(binary.links.rpath, binary), *inherited]
            folders = [*rpath, *library_path(), *_expand(binary.links.runpath, binary)]
            for name in binary.links.needed:
                if name in seen or name.startswith(_DRIVER):
                    continue
                seen.add(name)
                if found := self._loaded.get(name) or self._find(name, folders):
                    family.needed.append(found)
                    waiting.append((found, rpath or inherited))
                else:
                    family.missing.append(Missing(name, binary.path, self.versions_of(name, folders)))
        return family

    def versions_of(self, name: str, folders: Sequence[str]) -> tuple[Path, ...]:
        """Such as libcudnn.so.8, for libcudnn.so.9."""
        stem = name.partition(".so")[0] + ".so."
        files = [Path(folder, entry) for folder in folders for entry in _entries(folder)]
        found = (file for file in (*files, *self._cache.values()) if file.name.startswith(stem))
        return tuple(dict.fromkeys(file.resolve() for file in found if os.path.isfile(file)))

    def _find(self, name: str, folders: Sequence[str]) -> Binary | None:
        places = [Path(name)] if "/" in name else [Path(folder, name) for folder in folders]
        places += [self._cache[name]] if name in self._cache else []
        places += [Path(folder, name) for folder in _BUILT_IN_FOLDERS]
        return next((read_binary(place) for place in places if os.path.isfile(place)), None)

    @cached_property
    def _cache(self) -> dict[str, Path]:
        ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/bin:/usr/bin")
        if ldconfig is None:
            return {}
        listing = subprocess.run([ldconfig, "-p"], stdin=subprocess.DEVNULL, capture_output=True, env={})
        entries = re.findall(r"^\s+(\S+) \(.*64.*\) => (.+)$", os.fsdecode(listing.stdout), re.MULTILINE)
        return {name: Path(path) for name, path in reversed(entries)}


def library_path() -> list[str]:
    return list(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))


def _expand(folders: Sequence[str], binary: Binary) -> list[str]:
    origin = (binary.path.resolve() if binary.is_program else binary.path.absolute()).parent
    return [os.path.normpath(str(origin).join(_ORIGIN.split(folder))) for folder in folders]


def _entries(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
