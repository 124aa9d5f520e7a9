"""Finds out what an MPS client would get. A child does it, under a time limit: clients can hang."""

import subprocess
from collections.abc import Mapping

import msgspec

from jupyter_gpushare.model.errors import MpsError
from jupyter_gpushare.model.host.programs import python_command


class TrialDevice(msgspec.Struct, frozen=True):
    uuid: str
    multiprocessors: int
    total: int
    free: int
    """0 unless a context was made."""


class Trial(msgspec.Struct, frozen=True):
    code: int
    version: int
    """The driver's CUDA version, as 13000."""
    is_client: bool | None
    devices: tuple[TrialDevice, ...]

    @property
    def uuids(self) -> list[str]:
        return [device.uuid for device in self.devices]


class ClientHangs(MpsError):
    """As it does while another user's clients hold the daemon's server."""


def try_client(environment: Mapping[str, str], seconds: float, context: bool = False) -> Trial:
    try:
        child = subprocess.run(
            python_command("jupyter_gpushare.nvidia.mps.client", *["--context"] * context),
            env={name: value for name, value in environment.items() if name != "JUPYTER_GPUSHARE_TICKET"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
        )
        return msgspec.json.decode(child.stdout, type=Trial)
    except subprocess.TimeoutExpired:
        raise ClientHangs(f"a trial client was not served within {seconds:g} s") from None
    except msgspec.DecodeError:
        raise MpsError(f"a trial client ended with status {child.returncode}") from None
