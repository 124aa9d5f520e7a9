"""The JSON files that runs are saved in."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from jupyter_gpushare.model.errors import SetupError, UsageError

Saved = TypeVar("Saved")


def read_saved(path: Path, kind: type[Saved]) -> Saved:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} cannot be replayed: {error}") from None


def write_whole(path: Path, document: object) -> None:
    """Replace the file in one step, so that a run that is cut off leaves a readable one."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.write_text(json.dumps(document) + "\n")
        partial.replace(path)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from None
