"""The child's side of `child.py`: it calls one function, and writes what that returns."""

import importlib
import json
import os
import sys

from jupyter_gpushare.model.errors import GpushareError

_answers = 1


def main(module: str, function: str, arguments: str) -> None:
    global _answers
    # Libraries print what they like, so they get standard error and the answer gets the pipe.
    _answers = os.dup(1)
    os.dup2(2, 1)
    try:
        value = getattr(importlib.import_module(module), function)(*json.loads(arguments))
    except GpushareError as error:
        sys.exit(" ".join(str(error).split()))
    say(json.dumps(value, default=_to_builtins).encode())
    # Frameworks are slow to shut down, and some crash as they do.
    os._exit(0)


def say(data: bytes) -> None:
    """To the parent, which reads anything that comes before the answer by itself."""
    with open(_answers, "wb", closefd=False) as pipe:
        pipe.write(data)


def _to_builtins(value: object) -> object:
    import msgspec  # A bare child has none, and returns only what json knows.

    return msgspec.to_builtins(value)
