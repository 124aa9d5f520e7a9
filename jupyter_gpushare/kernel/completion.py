"""Tab completion for the magics, drawn from their parsers."""

import re

from jupyter_gpushare.binding.cards import read_cards
from jupyter_gpushare.kernel import profile
from jupyter_gpushare.kernel.magics import CELL_PARSER, COMMANDS
from jupyter_gpushare.model.values.priority import PRIORITIES


def complete(line: str) -> list[str]:
    """Every word that could stand where the line ends, whether or not it begins with what is typed."""
    magic, *words, typed = re.split(r"[\s=]+", line.lstrip())
    previous = words[-1] if words else None
    if previous in ("--priority", "priority"):
        return list(PRIORITIES)
    if previous == "--gpu":
        listed = typed.split(",")[:-1]
        numbers = [str(gpu.index) for gpu in read_cards(details=False).gpus if str(gpu.index) not in listed]
        return numbers if listed else ["auto", "none", *numbers]
    if previous == "--against":
        return [name for name in profile.neighbour_names() if name not in typed.split(",")[:-1]]
    if previous in ("--memory", "--timeout", "--compute", "--each", "--register", "--tolerance", "--count"):
        return []
    if magic.startswith("%%") and words[:1] == ["profile"]:
        options = profile.PARSER.options()
    elif magic.startswith("%%"):
        options = CELL_PARSER.options() + ([] if words else ["profile"])
    elif not words:
        return list(COMMANDS)
    else:
        options = COMMANDS[words[0]].parser.options() if words[0] in COMMANDS else []
    return [option for option in options if option not in words]
