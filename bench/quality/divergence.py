"""KL divergence from the F16 model, size and time of qloom's files and of llama-quantize's.

The methods are: no calibration on either side; the same imatrix; qloom's statistics; and those with
--size in place of the mix. It fails if one of qloom's files is the larger or the more divergent, or
if --size gains less than its target.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from judge import FAMILIES, TEXTS, Exam, Result, imatrix, judge, original, peer, statistics
from models import ROOT

MIXES = ("IQ2_M", "IQ3_M", "Q2_K", "Q3_K_M", "IQ4_XS", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K")
METHODS = ("none", "imatrix", "feedback", "size")
COLUMNS = (
    "Model",
    "Mix",
    "Method",
    "Text",
    "MB",
    "llama-quantize",
    "qloom",
    "Change",
    "CPU seconds",
)
SIZE_GAINS = {"IQ2_M": 0.35, "Q2_K": 0.35, "Q3_K_M": 0.35, "Q4_K_M": 0.25, "Q5_K_M": 0.25}
NEED_IMATRIX = ("IQ1", "IQ2", "IQ3_XXS", "IQ3_XS", "Q2_K_S")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench quality", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=FAMILIES, default=FAMILIES)
    add("--mixes", nargs="+", type=str.upper, default=MIXES, help="any of llama-quantize's")
    add("--methods", nargs="+", choices=METHODS, default=METHODS)
    add("--chunks", type=int, default=8, help="of 512 tokens, whose second halves are scored")
    add("--texts", nargs="+", default=TEXTS, help=f"to judge on: {', '.join(TEXTS)} or files")
    add("--qloom", type=Path, default=ROOT / "build/qloom", help="the command to measure")
    return parser.parse_args()


def options_for(family: str, mix: str, method: str, size: int) -> list[str | Path]:
    choice: list[str | Path] = ["--size", str(size)] if method == "size" else ["-s", mix]
    if method == "none":
        return choice
    return [*choice, "--importance", (imatrix if method == "imatrix" else statistics)(family)]


def compare(arguments: argparse.Namespace, family: str, mix: str, method: str) -> list[bool]:
    exams = [Exam(name, arguments.chunks) for name in arguments.texts]
    theirs = peer(family, mix, method != "none", exams)
    command = [arguments.qloom, "quantize", original(family), "-t1"]
    command += options_for(family, mix, method, theirs[0].size)
    is_quick = method in ("none", "imatrix")
    ours = judge(family, exams, lambda path: [*command, "-o", path], is_quick)
    share = 1 - SIZE_GAINS.get(mix, 0) if method == "size" else 1
    wins = []
    for exam, their, our in zip(exams, theirs, ours, strict=True):
        print_row(family, mix, method, exam.name, *cells_of(their, our))
        wins.append(our.size <= their.size and our.divergence <= share * their.divergence)
    return wins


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
        win
        for family in arguments.models
        for method in arguments.methods
        for mix in arguments.mixes
        if method != "none" or not mix.startswith(NEED_IMATRIX)
        for win in compare(arguments, family, mix, method)
    ]
    print(f"\nqloom's file meets its target in {sum(wins)} of {len(wins)}")
    return not all(wins)


if __name__ == "__main__":
    sys.exit(main())
