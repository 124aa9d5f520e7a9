"""Time short cells beside long GPU work, under time-slicing, MPS and gpushare.

Needs an otherwise idle GPU with bf16. All workloads together take about 30 GiB of its memory; fewer
--backgrounds take less. Progress goes to stderr and the report to stdout. The exit status is 1 if a mode
could not be measured; a missed target does not change it.
"""

from __future__ import annotations

import functools
import sys

from benchmarks.interference import chart, command, figures, report
from benchmarks.interference.experiment import Plan
from benchmarks.interference.modes import MODES
from jupyter_gpushare.model.errors import UsageError


def main() -> int:
    parser = command.pairs_parser("interference", __doc__, seconds=3, cells=8)
    command.add_names(parser, "--modes", MODES)
    command.add_names(parser, "--cases", ("pairs", "group"))
    parser.add_argument("--chart", type=command.output_file, metavar="FILE", help="draw the pairs as SVG")
    arguments = parser.parse_args()
    pauses, cases = functools.partial(figures.pauses, arguments.seed), arguments.cases
    plan = Plan(arguments.seconds, arguments.cells, pauses, "pairs" in cases, "group" in cases)
    results = command.obtain(arguments, [MODES[name] for name in arguments.modes], plan)
    print(report.render(results))
    if arguments.chart:
        if not results.shared:
            raise UsageError("There is no chart, since no pair was measured.")
        arguments.chart.write_text(chart.draw(results), encoding="utf-8")
    return 1 if results.failed else 0


if __name__ == "__main__":
    sys.exit(command.exit_status(main))
