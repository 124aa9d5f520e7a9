"""Settings, from `jupyter_gpushare_config.py` or `.json` on Jupyter's search path."""

import json
import os
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_config_path
from traitlets import Bool, Dict, Float, Int, List, TraitError, Unicode
from traitlets.config import Config, Configurable
from traitlets.config.loader import PyFileConfigLoader

from jupyter_gpushare.model.config.policy import parse_policy
from jupyter_gpushare.model.errors import SetupError, UsageError
from jupyter_gpushare.model.values.sizes import parse_size
from jupyter_gpushare.model.values.text import did_you_mean

FILE_STEM = "jupyter_gpushare_config"


class SizeSetting(Unicode):  # type: ignore[type-arg, unused-ignore]
    def validate(self, obj: Any, value: Any) -> Any:
        try:
            parse_size(str(value))
        except UsageError as error:
            raise TraitError(f"The '{self.name}' setting: {error}") from None
        return str(value)


class GpuShare(Configurable):
    slots_per_gpu = Int(
        4, min=1, help="How many queued cells may run at once on one GPU. Ordinary cells take no slot."
    ).tag(config=True)
    floor_percent = Float(
        5, min=0, max=50, help="The share of a GPU's time that outranked work gets, in all."
    ).tag(config=True)
    in_flight_ms = Float(
        2,
        min=0.05,
        max=1000,
        help="The GPU time that a stream may have queued while another kernel could soon outrank it. "
        "Less makes it yield sooner; more costs it less throughput.",
    ).tag(config=True)
    linger_ms = Float(
        3, min=0, max=1000, help="How long a kernel keeps the GPU after its last work, unless its cell ends."
    ).tag(config=True)
    tolerance = Float(
        1.2,
        min=1,
        max=100,
        help="How much a kernel may be slowed by outranked work beside it. 1 always pauses that work.",
    ).tag(config=True)
    aging_seconds = Float(
        60, min=0.1, max=86400, help="How long a queued cell waits before it ranks one class higher."
    ).tag(config=True)
    host_memory_budget = SizeSetting(
        "50%", help="The most host RAM that parked kernels may take in all: a size, or a share of the RAM."
    ).tag(config=True)
    host_memory_headroom = SizeSetting(
        "1G", help="The host RAM that a park must leave free, on the machine and in the kernel's own cgroup."
    ).tag(config=True)
    idle_parking_seconds = Float(
        None,
        allow_none=True,
        min=1,
        help="Park a kernel that has been idle this long, even with room to spare.",
    ).tag(config=True)
    deep_parking = Bool(
        False, help="Whether idle kernels are checkpointed by the driver when remapping frees too little."
    ).tag(config=True)
    allocation_wait_seconds = Float(
        30, min=0, max=86400, help="How long an allocation waits for a kernel that is too busy to be parked."
    ).tag(config=True)
    memory_turn_seconds = Float(
        30, min=1, max=86400, help="How long a running kernel keeps its memory while an equal waits for it."
    ).tag(config=True)
    broker_idle_seconds = Float(600, min=1, help="How long the broker stays with no kernel attached.").tag(
        config=True
    )
    history_cells = Int(2000, min=0, max=1_000_000, help="How many of each user's cells are remembered.").tag(
        config=True
    )
    usage_days = Int(730, min=1, max=36500, help="For how long usage is remembered.").tag(config=True)
    policy = Dict(help="What users may have, under `default`, and by name under `groups` and `users`.").tag(
        config=True
    )
    administrators = List(
        Unicode(), help="The users, and @groups, who may see everything and act on any kernel."
    ).tag(config=True)
    hub_api_url = Unicode(
        help="The API of the JupyterHub that authenticates tokens. The default is $JUPYTERHUB_API_URL."
    ).tag(config=True)
    shared_users = List(
        Unicode(),
        help="Unix users, by name or number, that many people share, or * for all. They need a token.",
    ).tag(config=True)
    mps_pipes = List(
        Unicode(), help="The pipe folders of the site's MPS daemons. `--mps N` means the Nth, counted from 0."
    ).tag(config=True)
    preload = Bool(
        True,
        help="Whether kernels that the Jupyter server starts have the gate and the magics from the start.",
    ).tag(config=True)


def load_settings() -> GpuShare:
    """The settings now in force. A file with a mistake is an error that names it."""
    settings = GpuShare()
    for path in settings_files():
        try:
            for name, value in _read(path).items():
                _check_name(name, list(settings.trait_names(config=True)))
                if value != value:
                    raise TraitError(f"The '{name}' setting is not a number")
                setattr(settings, name, value)
            parse_policy(settings.policy)
            if settings.hub_api_url and not settings.hub_api_url.startswith(("http://", "https://")):
                raise TraitError("The 'hub_api_url' setting must begin with http:// or https://")
        except (Exception, SystemExit) as error:
            # A settings file is a program, and can raise anything.
            raise SetupError(f"Mend the settings file {path}: {' '.join(str(error).split())}") from None
    return settings


def settings_files() -> list[Path]:
    """Whether they exist or not. The last wins."""
    folders = reversed(jupyter_config_path())
    return [Path(folder, FILE_STEM + suffix) for folder in folders for suffix in (".py", ".json")]


def _read(path: Path) -> dict[str, Any]:
    # Unlike Path.is_file, this passes over a folder that the user may not enter, as Jupyter does.
    if not os.path.isfile(path):
        return {}
    content = path.read_bytes()
    sections: dict[str, Any] | Config
    if path.suffix == ".py":
        sections = PyFileConfigLoader(path.name, str(path.parent)).load_config()
    else:
        # Given bytes, json copes with the byte-order marks and UTF-16 of Windows editors.
        sections = json.loads(content) if content.strip() else {}
    if not isinstance(sections, dict) or not isinstance(values := sections.get("GpuShare", {}), dict):
        raise ValueError('it must have the form {"GpuShare": {"SETTING": VALUE}}')
    for section in sections.keys() - {"version"}:
        _check_name(section, ["GpuShare"])
    return values


def _check_name(name: str, known: list[str]) -> None:
    if name not in known:
        raise ValueError(f"{name!r} is unknown. {did_you_mean(name, known)}")
