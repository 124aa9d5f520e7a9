"""What each framework needs in order to share a card's memory. None is imported that the user has not."""

import contextlib
import sys
from collections.abc import Mapping

from jupyter_gpushare.nvidia.driver import in_each_context, started_devices

_JAX_FRACTIONS = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
# TensorFlow leaves up to 1,800 MiB of the free memory unused, mostly for its libraries' code, which a cap
# does not count. This is for what a cap does count: the buffers that cuBLAS and cuDNN allocate themselves.
_TENSORFLOW_RESERVE_MIB = 128
_KEEP_THEIR_CACHE = {"tensorflow": "TensorFlow", "jax": "JAX"}


def memory_variables(environment: Mapping[str, str], has_room_beside_cap: bool) -> dict[str, str]:
    """Keep TensorFlow and JAX from taking the card at once. Both read these as they start, not on import."""
    variables = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    if not any(name in environment for name in _JAX_FRACTIONS):
        variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if has_room_beside_cap:
        variables["TF_DEVICE_MIN_SYS_MEMORY_IN_MB"] = str(_TENSORFLOW_RESERVE_MIB)
    return variables


def empty_caches() -> list[str]:
    """Give the driver back what the frameworks keep for reuse. Returns those that offer no way to."""
    if started_devices() is None:
        return []
    _empty_torch_cache()
    _empty_cupy_cache()
    return [name for module, name in _KEEP_THEIR_CACHE.items() if module in sys.modules]


def empty_caches_from_thread() -> None:
    """The same from a thread of our own, on every GPU in use. It raises nothing."""
    for module, empty in (("torch", _empty_torch_cache), ("cupy", _empty_cupy_cache)):
        if module in sys.modules:
            with contextlib.suppress(Exception):
                # With no context current, CUDA's runtime would make one on the first GPU.
                in_each_context(empty)


def _empty_torch_cache() -> None:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def _empty_cupy_cache() -> None:
    """On the current device."""
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
