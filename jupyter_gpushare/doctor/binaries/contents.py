"""What a library or program holds and needs, read without loading it."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from jupyter_gpushare.doctor.binaries import elf, fatbin
from jupyter_gpushare.doctor.binaries.elf import Elf, File, Links, Unreadable
from jupyter_gpushare.doctor.binaries.fatbin import Module
from jupyter_gpushare.doctor.binaries.targets import Target

# The second holds code that is yet to be linked, which matters only where the first is absent.
_CODE_SECTIONS = (".nv_fatbin", "__nv_relfatbin")
_RUNTIME = re.compile(r"libcudart(?:-\w+)?\.so\.(\d+)")
_NVIDIA = re.compile(
    r"lib(cublas|cuda|cudart|cudnn|cudss|cufft|cufile|cupti|curand|cusolver|cusparse|cutensor|nccl|npp[a-z]*"
    r"|nvblas|nvidia|nvinfer|nvJitLink|nvjpeg|nvperf|nvrtc|nvshmem|nvcuvid|nvoptix)(Lt|Mg|Mp|w)?[._-]"
)


@dataclass(frozen=True)
class Binary:
    path: Path
    modules: tuple[Module, ...] = ()
    links: Links = field(default_factory=Links)
    is_program: bool = False
    problem: str | None = None
    """Completes "It ...", where the file cannot be read."""

    @property
    def targets(self) -> list[Target]:
        return sorted({target for module in self.modules for target in module.targets})

    @property
    def cuda_major(self) -> int | None:
        """Of the runtime that it needs, or else of the toolkit that built it."""
        names = (self.links.soname or "", *self.links.needed)
        runtimes = [int(match[1]) for match in map(_RUNTIME.match, names) if match]
        return max(runtimes or [module.toolkit[0] for module in self.modules if module.toolkit], default=None)

    @property
    def is_nvidias(self) -> bool:
        return is_nvidias(self.links.soname or self.path.name)


def is_nvidias(name: str) -> bool:
    return _NVIDIA.match(name) is not None


def read_binary(path: Path) -> Binary:
    try:
        # Opening a pipe would wait, and opening a device can act on it.
        if not stat.S_ISREG(path.stat().st_mode):
            raise Unreadable("is a folder" if path.is_dir() else "is not an ordinary file")
        with path.open("rb", buffering=0) as opened:
            return _read(path, File(opened.fileno()))
    except Unreadable as fault:
        return Binary(path, problem=str(fault))
    except OSError as error:
        return Binary(path, problem=f"cannot be read: {error.strerror}")
    except ValueError:
        return Binary(path, problem="is not a possible path")


def read_binaries(paths: Iterable[str]) -> list[Binary]:
    return [read_binary(Path(path)) for path in paths]


def loaded_files() -> list[str]:
    """This process's libraries and its program. One that was replaced since ends in " (deleted)"."""
    return list(dict.fromkeys(_executable_mappings()))


def _executable_mappings() -> Iterator[str]:
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).split("\n"):
        match line.split(maxsplit=5):
            case [_, rights, _, _, _, path] if path.startswith("/") and not path.startswith(
                ("/dev/", "/memfd:")
            ):
                if "x" in rights:
                    yield path


def _read(path: Path, file: File) -> Binary:
    magic = file.read_at_most(0, len(elf.MAGIC))
    if magic == fatbin.MAGIC:
        return Binary(path, tuple(fatbin.read_modules(file, 0, file.size)))
    if magic != elf.MAGIC:
        raise Unreadable("is not a compiled library or program (no ELF file)")
    parsed = Elf(file)
    if parsed.machine == elf.CUDA_MACHINE:
        return Binary(path, (fatbin.read_cubin(file, parsed),))
    modules: tuple[Module, ...] = ()
    for name in _CODE_SECTIONS:
        if not modules and (section := parsed.sections.get(name)):
            modules = tuple(fatbin.read_modules(file, section.offset, section.offset + section.size))
    return Binary(path, modules, parsed.links(), is_program=".interp" in parsed.sections)
