"""`jupyter gpushare simulate`"""

from jupyter_gpushare.cli.launch.programs import supervise
from jupyter_gpushare.model.errors import UsageError
from jupyter_gpushare.model.values.sizes import parse_size
from jupyter_gpushare.rig.broker import PrivateBroker


def simulate(command: list[str], gpus: int, memory: str) -> int:
    size = parse_size(memory)
    if size.is_percent:
        raise UsageError(f"A simulated GPU cannot have {memory} of memory. Give a size such as 16G.")
    with PrivateBroker() as broker:
        broker.simulate(gpus, int(size.amount))
        return supervise(command, broker.env)
