"""The options that magics and commands share, parsed so that a mistake is a short UsageError."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NoReturn

from jupyter_gpushare.model.errors import UsageError
from jupyter_gpushare.model.values.priority import DEFAULT_PRIORITY
from jupyter_gpushare.model.values.sizes import Size, parse_size

MOST_TOLERANCE = 100
SMALLEST_CAP = 1 << 20
_NUMBER = re.compile(r"[0-9]{1,6}")
_UUID = re.compile(r"(?:gpu-)?([0-9a-f]{8}[-0-9a-f]*)|gpu-([0-9a-f]+)")


@dataclass(frozen=True)
class GpuChoice:
    mode: Literal["auto", "none", "named"]
    names: tuple[int | str, ...] = ()
    """Numbers as nvidia-smi shows them, and UUIDs or their beginnings."""


def parse_gpus(value: str | int | Sequence[str | int]) -> GpuChoice:
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    words = [str(part).strip().lower() for part in parts]
    if words == ["auto"]:
        return GpuChoice("auto")
    if words == ["none"]:
        return GpuChoice("none")
    names: list[int | str] = []
    for word in words or [""]:
        if _NUMBER.fullmatch(word):
            names.append(int(word))
        elif match := _UUID.fullmatch(word):
            names.append(f"GPU-{match[1] or match[2]}")
        else:
            raise UsageError(f"{value!r} names no GPU. Use auto, none, a UUID, or numbers such as 0 or 0,1.")
    return GpuChoice("named", tuple(names))


@dataclass(frozen=True)
class MpsChoice:
    target: int | str | None = None
    """A number or a pipe folder; None for whichever daemon serves the GPU."""
    compute: float | None = None
    memory: Size | None = None
    context_allowance: int = field(default=0, compare=False)
    """MPS counts a client's context, and the gate's cap does not."""


@dataclass(frozen=True)
class Manner:
    """How a kernel shares its GPUs, apart from its class."""

    memory_cap: Size | None = None
    parks: bool = True
    observes: bool = False
    tolerance: float | None = None
    standby: bool = False


def parse_manner(
    memory: str | None,
    no_park: bool,
    observe: bool,
    tolerance: str | float | None = None,
    standby: bool = False,
) -> Manner:
    cap = None if memory is None else parse_size(str(memory))
    if cap and not cap.is_percent and cap.amount < SMALLEST_CAP:
        raise UsageError(f"A cap of {memory} is too small for anything. Give 1 MiB or more.")
    tolerated = None if tolerance is None else _parse_tolerance(tolerance)
    return Manner(cap, not (no_park or observe), bool(observe), tolerated, bool(standby))


def _parse_tolerance(value: str | float) -> float:
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]*)?)\s*x?", str(value).strip(), re.IGNORECASE)
    if not match or not 1 <= float(match[1]) <= MOST_TOLERANCE:
        raise UsageError(
            f"{value!r} is not a tolerance. Give a slowdown from 1 to {MOST_TOLERANCE}, such as 1.5."
        )
    return float(match[1])


def parse_mps_target(value: "int | str | os.PathLike[str]") -> int | str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if not text.strip() or not text.isprintable():
        raise UsageError(f"{text!r} names no MPS pipe. Give a number or a folder, or a bare --mps.")
    return int(text) if _NUMBER.fullmatch(text.strip()) and not isinstance(value, os.PathLike) else text


def parse_mps(
    mps: "bool | int | str | os.PathLike[str] | None", compute: str | float | None, memory: str | None
) -> MpsChoice | None:
    percent = None if compute is None else _parse_percent(compute)
    size = None if memory is None else parse_size(str(memory))
    if mps is not None and mps is not False:
        return MpsChoice(None if mps is True else parse_mps_target(mps), percent, size)
    if percent:
        raise UsageError("--compute is enforced by MPS. Add --mps.")
    return None


def _parse_percent(value: str | float) -> float:
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{0,6})?)\s*%?", str(value).strip())
    if not match or not 1 <= float(match[1]) <= 100:
        raise UsageError(f"{value!r} is not a share of the SMs. Give a percentage from 1 to 100, such as 25.")
    return float(match[1])


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, add_help: bool = True) -> None:
        super().__init__(prog, description=description, add_help=add_help, allow_abbrev=False)

    def options(self) -> list[str]:
        return [name for name in self._option_string_actions if name.startswith("--") and name != "--help"]

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        parsed, unknown = self.parse_known_args(words)
        if unknown:
            cure = f"Its options are {', '.join(self.options())}." if self.options() else "It has no options."
            raise UsageError(f"`{self.prog}` does not take {unknown[0]!r}. {cure}")
        return parsed

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}.\n{' '.join(self.format_usage().split())}")


def add_attach_options(parser: Parser) -> None:
    parser.add_argument(
        "--gpu",
        default="auto",
        metavar="auto|none|N[,N...]|UUID",
        help="the GPUs to use, numbered as in nvidia-smi (default: auto, the one with most room)",
    )
    parser.add_argument(
        "--priority", default=DEFAULT_PRIORITY, metavar="high|normal|low", help="the class (default: normal)"
    )
    parser.add_argument(
        "--mps", nargs="?", const=True, metavar="N|PIPE_DIR", help="use MPS: pipe N, else GPU N's, else any"
    )
    parser.add_argument("--compute", metavar="PERCENT", help="with --mps: the share of the SMs to use")
    parser.add_argument(
        "--memory", metavar="SIZE", help="the most that it and its children may hold on each GPU"
    )
    parser.add_argument(
        "--tolerance", metavar="SLOWDOWN", help="how much outranked work may slow it (default: 1.2)"
    )
    parser.add_argument("--standby", action="store_true", help="count it only once it uses a GPU")
    parser.add_argument("--queue-all", action="store_true", help="wait for a running slot before each cell")
    parser.add_argument(
        "--no-park", action="store_true", help="never move its memory, so that it can be shared"
    )
    parser.add_argument("--observe", action="store_true", help="count and show it, and never pause or park")
