"""Tab completion for the magics, drawn from their parsers."""

import re

from jupyter_gpushare.binding.gpus.cards import read_cards
from jupyter_gpushare.kernel.functions import profile
from jupyter_gpushare.kernel.magics.commands import CELL_PARSER, COMMANDS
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
    if magic.startswith("%%"):
        parser = profile.PARSER if words[:1] == ["profile"] else CELL_PARSER
    elif words and words[0] in COMMANDS:
        parser = COMMANDS[words[0]].parser
    else:
        return [] if words else list(COMMANDS)
    if previous and parser.needs_value(previous):
        return []
    return [option for option in parser.options() if option not in words] + ([] if words else ["profile"])
