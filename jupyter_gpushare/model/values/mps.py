"""Which MPS daemon a user asks for, and with what limits."""

import os
import re
from dataclasses import dataclass, field

from jupyter_gpushare.model.errors import UsageError
from jupyter_gpushare.model.values.gpus import NUMBER
from jupyter_gpushare.model.values.sizes import Size


@dataclass(frozen=True)
class MpsChoice:
    target: int | str | None = None
    """A number or a pipe folder; None for whichever daemon serves the GPU."""
    compute: float | None = None
    memory: Size | None = None
    context_allowance: int = field(default=0, compare=False)
    """MPS counts a client's context, and the gate's cap does not."""


def parse_mps_target(value: "int | str | os.PathLike[str]") -> int | str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if not text.strip() or not text.isprintable():
        raise UsageError(f"{text!r} names no MPS pipe. Give a number or a folder, or a bare --mps.")
    return int(text) if NUMBER.fullmatch(text.strip()) and not isinstance(value, os.PathLike) else text


def parse_mps(value: "bool | int | str | os.PathLike[str]") -> MpsChoice | None:
    if isinstance(value, bool):
        return MpsChoice() if value else None
    return MpsChoice(parse_mps_target(value))


def parse_compute(value: str | float) -> float:
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{0,6})?)\s*%?", str(value).strip())
    if not match or not 1 <= float(match[1]) <= 100:
        raise UsageError(f"{value!r} is not a share of the SMs. Give a percentage from 1 to 100, such as 25.")
    return float(match[1])
