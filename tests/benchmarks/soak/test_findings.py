"""Faults that the soak can meet only by chance, each staged at its exact moment."""

INTERRUPT_THE_END = """
from jupyter_gpushare.gate.loader import Gate
def interrupted(gate):
    Gate.is_capturing = usual
    raise KeyboardInterrupt
usual, Gate.is_capturing = Gate.is_capturing, interrupted
"""


def test_an_interrupt_as_a_queued_cell_ends_does_not_keep_its_turn(site):
    first, second = site.kernels("", "")
    cell = first.wait(first.submit(f"%%gpushare --exclusive\n{INTERRUPT_THE_END}"))
    assert cell.error_name == "KeyboardInterrupt"
    assert second.evaluate("%%gpushare --timeout 5s\n1") == 1


INTERRUPT_THE_START = """
from jupyter_gpushare.kernel.cells.notices import WaitingLine
def interrupted(line):
    WaitingLine.clear = usual
    raise KeyboardInterrupt
usual, WaitingLine.clear = WaitingLine.clear, interrupted
import jupyter_gpushare
with jupyter_gpushare.cell(exclusive=True):
    pass
"""


def test_an_interrupt_as_a_queued_cell_is_admitted_does_not_keep_its_turn(site):
    first, second = site.kernels("", "")
    assert first.wait(first.submit(INTERRUPT_THE_START)).error_name == "KeyboardInterrupt"
    assert second.evaluate("%%gpushare --timeout 5s\n1") == 1
    assert first.evaluate("%%gpushare --priority low\n1") == 1
