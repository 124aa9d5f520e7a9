"""What the commands that use the worker pool share: their options, and a run from start to end."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path

from benchmarks.common import machine
from benchmarks.common.command import count, output_file, positive
from benchmarks.common.rig import BenchmarkRig
from benchmarks.interference import mps
from benchmarks.interference.experiment import Experiment, Plan
from benchmarks.interference.modes import Mode
from benchmarks.interference.pool import WorkerPool
from benchmarks.interference.results import Results
from benchmarks.interference.stand_ins import STAND_INS
from benchmarks.interference.workloads import ALL_BACKGROUNDS, BACKGROUNDS, FOREGROUNDS, group_extras


def add_names(
    parser: argparse.ArgumentParser,
    option: str,
    known: Collection[str],
    default: Collection[str] | None = None,
) -> None:
    def parse(text: str) -> list[str]:
        chosen = {name.strip() for name in text.lower().split(",")}
        if unknown := chosen.difference(known):
            raise argparse.ArgumentTypeError(f"unknown name {min(unknown)!r}; choose from {', '.join(known)}")
        return [name for name in known if name in chosen]

    text = f"any of {', '.join(known)} (default: {','.join(default) if default else 'all'})"
    parser.add_argument(option, type=parse, default=list(default or known), metavar="A,B", help=text)


def basic_parser(name: str, description: str | None, backgrounds: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--gpu", type=int, default=0, metavar="N", help="as nvidia-smi shows it (default: 0)")
    parser.add_argument("--json", type=output_file, metavar="FILE", help="the raw samples, kept up to date")
    parser.add_argument("--stand-ins", action="store_true", help="timed launches in place of PyTorch's work")
    add_names(parser, "--backgrounds", backgrounds)
    return parser


def pairs_parser(
    name: str, description: str | None, backgrounds: Collection[str], seconds: float, cells: int
) -> argparse.ArgumentParser:
    parser = basic_parser(name, description, backgrounds)
    parser.add_argument(
        "--replay",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="report on saved runs, with no GPU; later ones replace what they repeat",
    )
    add_names(parser, "--foregrounds", FOREGROUNDS)
    parser.add_argument(
        "--seconds", type=positive, default=seconds, help=f"a pair's least (default: {seconds})"
    )
    parser.add_argument("--cells", type=count, default=cells, help=f"a pair's fewest (default: {cells})")
    parser.add_argument("--seed", type=int, default=0, help="for the foreground's pauses (default: 0)")
    return parser


def obtain(arguments: argparse.Namespace, wanted: Sequence[Mode], plan: Plan) -> Results:
    """Measured now, or read from the file to replay."""
    if arguments.replay:
        results, *later = map(Results.load, arguments.replay)
        for each in later:
            results.merge(each)
        if arguments.json:
            results.save(arguments.json)
        return results
    gpu_uuid, gpu = machine.find_gpu(arguments.gpu)
    options = {name: value for name, value in vars(arguments).items() if not isinstance(value, Path)}
    results = Results({**gpu, **machine.describe_host(arguments.stand_ins)}, options)
    modes = []
    for mode in wanted:
        if mode.foreground.uses_mps and not mps.is_installed():
            results.skipped[mode.name] = f"{mps.CONTROL_PROGRAM} is not on the PATH."
            print(f"Skipping {mode.name}: {results.skipped[mode.name]}", file=sys.stderr, flush=True)
        else:
            modes.append(mode)
    known = STAND_INS if arguments.stand_ins else FOREGROUNDS | ALL_BACKGROUNDS
    foregrounds = [known[name] for name in arguments.foregrounds]
    backgrounds = [known[name] for name in arguments.backgrounds]
    extras = group_extras([each for each in backgrounds if each.name in BACKGROUNDS]) if plan.group else []
    with (
        BenchmarkRig() as rig,
        closing(WorkerPool(rig, arguments.gpu, gpu_uuid, foregrounds, backgrounds, extras)) as pool,
    ):
        results.machine["cores reserved"] = str(len(pool.cores.reserved))
        Experiment(pool, results, plan, arguments.json).run(modes)
    return results
