"""Compiles the gate and the simulator. Needs a C compiler and nothing from CUDA.

`python build_native.py [--strict] [gate|simulator]` rebuilds in place; `--strict` makes warnings errors.
`CC`, `CFLAGS` and `LDFLAGS` are honoured.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent / "jupyter_gpushare"
FLAGS = [
    *("-std=gnu11", "-O2", "-g", "-shared", "-fPIC", "-pthread", "-D_GNU_SOURCE", "-fvisibility=hidden"),
    *("-Wall", "-Wextra", "-Wshadow", "-Wstrict-prototypes", "-Wl,-Bsymbolic"),
]


def compile_library(output: Path, soname: str, sources: Iterable[Path], extra: Sequence[str]) -> None:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    if shutil.which(compiler[0]) is None:
        raise SystemExit(f"No C compiler ({compiler[0]}) was found. Install gcc or clang, or set CC.")
    site_flags = shlex.split(f"{os.environ.get('CFLAGS', '')} {os.environ.get('LDFLAGS', '')}")
    output.parent.mkdir(exist_ok=True)
    # Running kernels have the old file mapped, so it is replaced and never overwritten.
    partial = output.with_name(f".{output.name}.{os.getpid()}")
    inputs = sorted(map(str, sources)) or ["-x", "c", os.devnull, "-x", "none"]
    command = [*compiler, *FLAGS, *site_flags, f"-Wl,-soname,{soname}", "-o", str(partial), *inputs, *extra]
    subprocess.run(command, check=True)
    partial.replace(output)


def write_page_layout(folder: Path) -> None:
    """Writes layout.h. Without site-packages, since pip builds where none of our dependencies are."""
    with (folder / "layout.h").open("w") as header:
        command = [sys.executable, "-ESBm", "jupyter_gpushare.gate.header"]
        subprocess.run(command, cwd=PACKAGE.parent, stdout=header, check=True)


def build_gate(extra: Sequence[str]) -> None:
    source, lib = PACKAGE / "gate/csrc", PACKAGE / "gate/lib"
    sources = set(source.rglob("*.c")) - {source / "broker.c"}
    extra = [*extra, "-iquote", str(source)]
    # The real driver is found at run time through a link of this name, which lies beside the gate's.
    driver = "libgpushare-driver.so"
    beside = ["-Wl,--no-as-needed", "-Wl,--disable-new-dtags", "-Wl,-rpath,$ORIGIN"]
    with tempfile.TemporaryDirectory() as folder:
        stand_in = Path(folder, driver)
        compile_library(stand_in, driver, [], [])
        write_page_layout(Path(folder))
        linking = [
            *extra,
            "-iquote",
            folder,
            *beside,
            str(stand_in),
            "-ldl",
            "-Wl,-z,nodelete,-z,separate-code",
        ]
        compile_library(lib / "gate.so", "libcuda.so.1", sources, linking)
    compile_library(lib / "alias.so", "libcuda.so", [], [*beside, str(lib / "gate.so")])
    access = [source / "broker.c", source / "base/host_ram.c"]
    compile_library(lib / "pages.so", "libgpushare-pages.so", access, extra)


def build_simulator(extra: Sequence[str]) -> None:
    source, lib = PACKAGE / "simulator/csrc", PACKAGE / "simulator/lib"
    for part, soname in (("cuda", "libcuda.so.1"), ("nvml", "libnvidia-ml.so.1")):
        sources = [*source.glob("*.c"), *source.glob(f"{part}/**/*.c")]
        flags = [*extra, "-iquote", str(source), "-ldl", "-Wl,-z,nodelete"]
        compile_library(lib / f"{part}.so", soname, sources, flags)


def build_all(arguments: Sequence[str] = ()) -> None:
    parts = {"gate": build_gate, "simulator": build_simulator}
    for name in [name for name in parts if name in arguments] or parts:
        parts[name](["-Werror"] if "--strict" in arguments else [])


if __name__ == "__main__":
    build_all(sys.argv[1:])
