"""What to do about a profile, as lines that can be pasted."""

from collections.abc import Mapping

from msgspec import Struct

from jupyter_gpushare.profiling.analyse.verdict import Bound
from jupyter_gpushare.profiling.records import Sharing
from jupyter_gpushare.profiling.units import format_slowdown

HARMED = 1.2
# Taking turns with one neighbour costs a little over 2. The rest is waiting.
BEYOND_FAIR_SHARE = 2.6
LONG_HURTS_MORE = 1.5


class Advice(Struct, frozen=True):
    line: str
    why: str


def advise(bound: Bound, sharing: Sharing, slowdowns: Mapping[str, float]) -> list[Advice]:
    if not slowdowns:
        return []
    culprit, worst = max(slowdowns.items(), key=lambda item: item[1])
    advice = []
    if worst >= HARMED:
        why = (
            f"Beside {culprit} it takes {format_slowdown(worst)} as long. This pauses such neighbours for it."
        )
        advice.append(Advice("%gpushare priority high", why))
    if sharing == "time-slicing" and worst >= BEYOND_FAIR_SHARE:
        why = (
            "It waits out a neighbour's time slice again and again. MPS ends that beside short launches, "
            "though not beside long ones. Restart both kernels with this, and profile again."
        )
        advice.append(Advice("%gpushare attach --mps", why))
    if sharing == "mps" and _long_launches_hurt(slowdowns):
        why = (
            "Its launches wait for the end of a neighbour's long ones. Restart the neighbour's kernel with "
            "this, so that it leaves some SMs free, at a cost to its own speed."
        )
        advice.append(Advice("%gpushare attach --mps --compute 75", why))
    if bound == "launch":
        why = "It uses few SMs, so a quarter of them may do. Restart with this, and profile again."
        advice.append(Advice("%gpushare attach --mps --compute 25", why))
    elif bound != "unknown" and worst >= HARMED:
        resource = {"compute": "arithmetic", "bandwidth": "memory bandwidth", "transfer": "bus"}[bound]
        why = f"It can use all of the GPU's {resource}. To time it, or to finish soonest, begin it with this."
        advice.append(Advice("%%gpushare --exclusive", why))
    if worst < HARMED:
        why = "None of these neighbours slows it much. If it runs for long, this lets others go first."
        advice.append(Advice("%gpushare priority low", why))
    return advice


def _long_launches_hurt(slowdowns: Mapping[str, float]) -> bool:
    return any(
        slowdowns.get(f"{kind}-long", 0) >= max(BEYOND_FAIR_SHARE, LONG_HURTS_MORE * slowdowns.get(kind, 1))
        for kind in ("compute", "bandwidth")
    )
