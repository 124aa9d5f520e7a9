"""Frees the GPU memory that a kernel holds without the user's knowing. Their variables stay."""

import gc
import os
import sys
from dataclasses import dataclass

from IPython.core.interactiveshell import InteractiveShell

from jupyter_gpushare.binding.frameworks import empty_caches
from jupyter_gpushare.binding.gpus.cards import read_cards
from jupyter_gpushare.model.values.sizes import format_size

_DLPACK_CUDA = 2
_DEEPEST_NESTING = 3
_RECENT_OUTPUTS = ("_", "__", "___")


@dataclass(frozen=True)
class Released:
    freed: int | None
    """Bytes, as NVML counts them for this process."""
    outputs: tuple[int, ...]
    """The cells whose stored result was dropped."""
    unreturned: tuple[str, ...]
    """The frameworks in use that keep freed memory for themselves."""

    def __str__(self) -> str:
        lines = ["Released." if self.freed is None else f"Released {format_size(self.freed)}."]
        if self.outputs:
            lines.append(f"Dropped {', '.join(f'Out[{number}]' for number in self.outputs)}.")
        lines += [f"{name} gives its memory back only at a restart." for name in self.unreturned]
        return "\n".join(lines)


def release_memory(shell: InteractiveShell | None) -> Released:
    before = _memory_held()
    for name in ("last_exc", "last_value", "last_type", "last_traceback"):
        vars(sys).pop(name, None)
    outputs: tuple[int, ...] = ()
    if shell:
        shell.last_execution_result = shell.InteractiveTB.tb = None
        outputs = _drop_gpu_outputs(shell)
    gc.collect()
    unreturned = empty_caches()
    after = _memory_held()
    return Released(
        None if before is None or after is None else max(before - after, 0), outputs, tuple(unreturned)
    )


def _drop_gpu_outputs(shell: InteractiveShell) -> tuple[int, ...]:
    """Other results stay: they cost no GPU memory, and may have taken hours."""
    history = shell.user_ns.get("_oh", {})
    dropped = {number: value for number, value in history.items() if _is_on_gpu(value)}
    for number, value in dropped.items():
        del history[number]
        # The same name may be a variable of the user's; IPython's own are those that it hides.
        for name in (f"_{number}", *_RECENT_OUTPUTS):
            if shell.user_ns_hidden.get(name) is value:
                del shell.user_ns_hidden[name]
                if shell.user_ns.get(name) is value:
                    del shell.user_ns[name]
    for name in _RECENT_OUTPUTS:
        if _is_on_gpu(getattr(shell.displayhook, name)):
            setattr(shell.displayhook, name, "")
            shell.user_ns.setdefault(name, "")
    return tuple(dropped)


def _is_on_gpu(value: object, depth: int = _DEEPEST_NESTING) -> bool:
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return depth > 0 and any(_is_on_gpu(part, depth - 1) for part in parts)
    try:
        return bool(type(value).__dlpack_device__(value)[0] == _DLPACK_CUDA)  # type: ignore[attr-defined]
    except Exception:
        # Most objects lack the method, and an array can refuse in any way.
        return False


def _memory_held() -> int | None:
    own = [p.memory_used for gpu in read_cards().gpus for p in gpu.outsiders if p.pid == os.getpid()]
    return sum(size or 0 for size in own) if own and None not in own else None
