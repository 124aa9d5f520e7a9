"""Inject faults among real kernels, and check that bystanders come to no harm and nothing is left behind.

It runs on the simulator unless --real is given. The exit status is 1 if anything failed.
"""

from __future__ import annotations

import argparse
import sys

from benchmarks.common.command import count, exit_status, output_file
from benchmarks.soak.host import Host
from benchmarks.soak.record import Record
from benchmarks.soak.run import Soak
from jupyter_gpushare.model.errors import GpushareError


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--faults", type=count, default=1000, metavar="N", help="how many (default: 1000)")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="for faults and cells (default: 0)")
    parser.add_argument("--real", action="store_true", help="on an idle GPU, all of whose memory it takes")
    parser.add_argument(
        "--roomy", action="store_true", help="with memory for all, so that more work overlaps"
    )
    parser.add_argument("--gpu", type=int, default=0, metavar="N", help="as nvidia-smi shows it (default: 0)")
    parser.add_argument(
        "--json", type=output_file, metavar="FILE", help="the report and every fault, kept up to date"
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    record = Record(arguments.json)
    try:
        with Host(arguments.gpu if arguments.real else None) as host:
            record.setting |= {**host.description, "seed": str(arguments.seed)}
            Soak(host, record, arguments.faults, arguments.seed, arguments.roomy).run()
    except (GpushareError, OSError) as error:
        record.fail(str(error))
    except KeyboardInterrupt:
        record.fail("Interrupted.")
    record.save()
    print(record.render())
    return 1 if record.failures else 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
