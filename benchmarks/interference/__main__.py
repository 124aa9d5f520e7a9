"""Time short cells beside long GPU work, under time-slicing, MPS and gpushare.

Needs an otherwise idle GPU with bf16. All workloads together take about 40 GiB of its memory; fewer
--backgrounds take less. Progress goes to stderr and the report to stdout. The exit status is 1 if something
could not be measured; a missed target does not change it.
"""

from __future__ import annotations

import functools
import sys

from benchmarks.common.command import count, exit_status, output_file, positive
from benchmarks.interference import chart, command, figures, readme, report
from benchmarks.interference.experiment import Effort, Plan
from benchmarks.interference.modes import HEADLINE, MODES
from benchmarks.interference.targets import NEEDED_RIVALS
from benchmarks.interference.workloads import ALL_BACKGROUNDS, TRAINERS
from jupyter_gpushare.model.errors import UsageError


def main() -> int:
    parser = command.pairs_parser("interference", __doc__, ALL_BACKGROUNDS, seconds=3, cells=18)
    command.add_names(parser, "--modes", MODES, [HEADLINE, *NEEDED_RIVALS])
    command.add_names(parser, "--cases", ("pairs", "rest", "group"), ["pairs", "rest"])
    command.add_names(parser, "--rest-beside", TRAINERS, ["gpt2", "graph"])
    add = parser.add_argument
    add("--rest-seconds", type=positive, default=15, help="of each rest (default: 15)")
    add("--rounds", type=count, default=3, help="that a pair is split into (default: 3)")
    add("--rival-seconds", type=positive, default=2, help="--seconds with no gate (default: 2)")
    add("--rival-cells", type=count, default=6, help="--cells with no gate (default: 6)")
    add("--chart", type=output_file, metavar="FILE", help="draw the pairs as SVG")
    add("--readme", action="store_true", help="rewrite the README's table and chart")
    arguments = parser.parse_args()
    if "rest" in arguments.cases and "pairs" not in arguments.cases:
        parser.error("the case rest needs the case pairs, whose times alone it is compared with")
    plan = Plan(
        Effort(arguments.seconds, arguments.cells, arguments.rounds),
        Effort(arguments.rival_seconds, arguments.rival_cells),
        functools.partial(figures.balanced_pauses, arguments.seed),
        "pairs" in arguments.cases,
        "group" in arguments.cases,
        arguments.rest_beside if "rest" in arguments.cases else (),
        arguments.rest_seconds,
    )
    results = command.obtain(arguments, [MODES[name] for name in arguments.modes], plan)
    print(report.render(results))
    if arguments.chart:
        if not results.modes:
            raise UsageError("There is no chart, since no pair was measured.")
        arguments.chart.write_text(chart.draw(results), encoding="utf-8")
    if arguments.readme:
        readme.update(results)
    return 1 if results.failed else 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
