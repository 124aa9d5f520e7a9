"""Reads NVML in a process that may go on to use CUDA."""

import contextlib

from jupyter_gpushare.gate.loader import load_gate
from jupyter_gpushare.model.errors import GpushareError
from jupyter_gpushare.nvidia.nvml import Reading, read_once


def read_cards(details: bool = True) -> Reading:
    """NVML loads the driver as it starts, which would shut the gate out for good. So the gate goes first."""
    # Attach says why there is no gate.
    with contextlib.suppress(GpushareError):
        load_gate()
    return read_once(details)
