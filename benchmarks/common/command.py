"""The types of options, and how a benchmark ends."""

from __future__ import annotations

import argparse
import math
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.common.sizes import GRANULE
from jupyter_gpushare.model.errors import GpushareError, UsageError
from jupyter_gpushare.model.values.sizes import Size, parse_size


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("it must be a positive number")
    return float(text)


def count(text: str) -> int:
    positive(text)
    return int(text)


def output_file(text: str) -> Path:
    if Path(text).is_dir() or not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError("it must name a file in a folder that exists")
    return Path(text)


def gpu_size(text: str) -> Size:
    try:
        size = parse_size(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not size.is_percent and size.amount < GRANULE:
        raise argparse.ArgumentTypeError("it must be a size of 2M or more")
    return size


def clean_up_on_signals() -> None:
    """Kernels, jobs and MPS daemons must end too. SIGINT is listed since background jobs ignore it."""
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)


def exit_status(main: Callable[[], int]) -> int:
    clean_up_on_signals()
    try:
        return main()
    except (GpushareError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
