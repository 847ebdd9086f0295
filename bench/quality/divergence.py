"""KL divergence from the F16 model, size and time of qloom's files and of llama-quantize's.

It fails if one of qloom's is the larger or the more divergent. The methods are: no calibration
on either side; the same imatrix; qloom's statistics; and those with --size in place of the mix.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from judge import FAMILIES, Exam, Result, imatrix, judge, original, peer, statistics
from models import ROOT

MIXES = ("Q2_K", "Q3_K_M", "IQ4_XS", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K")
METHODS = ("none", "imatrix", "feedback", "size")
COLUMNS = ("Model", "Mix", "Method", "MB", "llama-quantize", "qloom", "Change", "CPU seconds")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench quality", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=FAMILIES, default=FAMILIES)
    add("--mixes", nargs="+", type=str.upper, default=MIXES, help="any of llama-quantize's")
    add("--methods", nargs="+", choices=METHODS, default=METHODS)
    add("--chunks", type=int, default=8, help="of 512 tokens, whose second halves are scored")
    add("--text", type=Path, help="judge on this, in place of the held-out text")
    add("--qloom", type=Path, default=ROOT / "build/qloom", help="the command to measure")
    return parser.parse_args()


def options_for(family: str, mix: str, method: str, size: int) -> list[str | Path]:
    choice: list[str | Path] = ["--size", str(size)] if method == "size" else ["-s", mix]
    if method == "none":
        return choice
    return [*choice, "--importance", (imatrix if method == "imatrix" else statistics)(family)]


def compare(arguments: argparse.Namespace, family: str, mix: str, method: str) -> bool:
    exam = Exam(arguments.chunks, arguments.text)
    theirs = peer(family, mix, method != "none", exam)
    command = [arguments.qloom, "quantize", original(family), "-t1"]
    command += options_for(family, mix, method, theirs.size)
    is_quick = method in ("none", "imatrix")
    ours = judge(family, exam, lambda path: [*command, "-o", path], is_quick)
    print_row(family, mix, method, *cells_of(theirs, ours))
    return ours.size <= theirs.size and ours.divergence <= theirs.divergence


def cells_of(theirs: Result, ours: Result) -> list[str]:
    return [
        f"{theirs.size / 1e6:.1f}, {ours.size / 1e6:.1f}",
        *(f"{each.divergence:.4f} ± {each.uncertainty:.4f}" for each in (theirs, ours)),
        f"{ours.divergence / theirs.divergence - 1:+.0%}",
        f"{theirs.seconds:.2f}, {ours.seconds:.2f}",
    ]


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> int:
    arguments = parse()
    print_row(*COLUMNS)
    print_row(*("---" for _ in COLUMNS))
    wins = [
        compare(arguments, family, mix, method)
        for family in arguments.models
        for method in arguments.methods
        for mix in arguments.mixes
    ]
    print(f"\nqloom's file is no larger and no more divergent in {sum(wins)} of {len(wins)}")
    return not all(wins)


if __name__ == "__main__":
    sys.exit(main())
