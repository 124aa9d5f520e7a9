"""How much slowdown a kernel accepts from the work that it outranks."""

import re

from jupyter_gpushare.model.errors import UsageError

MOST_TOLERANCE = 100


def parse_tolerance(value: str | float) -> float:
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]*)?)\s*x?", str(value).strip(), re.IGNORECASE)
    if not match or not 1 <= float(match[1]) <= MOST_TOLERANCE:
        raise UsageError(
            f"{value!r} is not a tolerance. Give a slowdown from 1 to {MOST_TOLERANCE}, such as 1.5."
        )
    return float(match[1])
