"""Frees the GPU memory that a kernel holds without the user's knowing. Their variables stay."""

import gc
import os
import sys
from dataclasses import dataclass

from IPython.core.interactiveshell import InteractiveShell

from jupyter_gpushare.binding.frameworks import empty_caches
from jupyter_gpushare.binding.gpus.cards import read_cards
from jupyter_gpushare.kernel.functions.references import hold_gpu_memory
from jupyter_gpushare.model.values.sizes import format_size

_RECENT_OUTPUTS = ("_", "__", "___")


@dataclass(frozen=True)
class Released:
    freed: int | None
    """Bytes, as NVML counts them for this process."""
    outputs: tuple[int, ...]
    """The cells whose stored result was dropped."""
    unreturned: tuple[str, ...]
    """The frameworks in use that keep freed memory for themselves."""
    unsearched: tuple[int, ...] = ()
    """The cells whose stored result was kept because it is too large to search."""

    def __str__(self) -> str:
        lines = ["Released." if self.freed is None else f"Released {format_size(self.freed)}."]
        if self.outputs:
            lines.append(f"Dropped {_listed(self.outputs)}.")
        if self.unsearched:
            lines.append(
                f"Kept {_listed(self.unsearched)}: too large to search. `%reset out` drops every output."
            )
        lines += [f"{name} gives its memory back only at a restart." for name in self.unreturned]
        return "\n".join(lines)


def release_memory(shell: InteractiveShell | None) -> Released:
    before = _memory_held()
    for name in ("last_exc", "last_value", "last_type", "last_traceback"):
        vars(sys).pop(name, None)
    outputs: tuple[int, ...] = ()
    unsearched: tuple[int, ...] = ()
    if shell:
        shell.last_execution_result = shell.InteractiveTB.tb = None
        outputs, unsearched = _drop_gpu_outputs(shell)
    gc.collect()
    unreturned = empty_caches()
    after = _memory_held()
    freed = None if before is None or after is None else max(before - after, 0)
    return Released(freed, outputs, tuple(unreturned), unsearched)


def _drop_gpu_outputs(shell: InteractiveShell) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those dropped, and those too large to search. Other results stay: they may have taken hours."""
    history = shell.user_ns.get("_oh", {})
    recent = {name: getattr(shell.displayhook, name) for name in _RECENT_OUTPUTS}
    namespaces = shell.user_ns, shell.user_global_ns, shell.user_ns_hidden, history
    holds = hold_gpu_memory([*history.values(), *recent.values()], namespaces)
    dropped = {number: value for number, value in history.items() if holds.get(id(value))}
    for number, value in dropped.items():
        del history[number]
        # The same name may be a variable of the user's; IPython's own are those that it hides.
        for name in (f"_{number}", *_RECENT_OUTPUTS):
            if shell.user_ns_hidden.get(name) is value:
                del shell.user_ns_hidden[name]
                if shell.user_ns.get(name) is value:
                    del shell.user_ns[name]
    for name, value in recent.items():
        if holds.get(id(value)):
            setattr(shell.displayhook, name, "")
            shell.user_ns.setdefault(name, "")
    return tuple(dropped), tuple(number for number, value in history.items() if id(value) not in holds)


def _listed(outputs: tuple[int, ...]) -> str:
    return ", ".join(f"Out[{number}]" for number in outputs)


def _memory_held() -> int | None:
    own = [p.memory_used for gpu in read_cards().gpus for p in gpu.outsiders if p.pid == os.getpid()]
    return sum(size or 0 for size in own) if own and None not in own else None
