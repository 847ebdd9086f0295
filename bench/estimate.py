#!/usr/bin/env python3
"""Estimates with llvm-mca how near matmul's inner loops come to a core's dot-product peak.

These are a model's numbers, with every load hitting the L1 cache. The exit status is 1 if a loop
spills an integer accumulator, or if Q4_0 misses the goal. See docs/isas.md.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

SCHEMES = ["ggml.q4_0", "ggml.q8_0", "bits=3,block=48,scale=f16,zero=int"]
KINDS = ["bytes", "expanded_bytes"]
GOAL = 0.45
X86, ARM = "x86_64-linux-gnu", "aarch64-linux-gnu"


class Target(NamedTuple):
    isa: str
    triple: str
    product: str  # the instruction that adds to an accumulator, with {} for its number
    cores: tuple[str, ...] = ()
    work: int = 1  # of that instruction, in dot products
    dot: str = ""  # the dot product, if it is another


SDOT = "sdot v{}.4s, v30.16b, v31.4b[0]"
TARGETS = [
    Target("neon", ARM, "sadalp v{}.4s, v30.8h"),
    Target("neon-dotprod", ARM, SDOT, ("neoverse-n1", "neoverse-v2")),
    Target("neon-i8mm", ARM, "smmla v{}.4s, v30.16b, v31.16b", ("neoverse-v2",), 2, SDOT),
    Target("avxvnni", X86, "vpdpbusd %ymm14, %ymm15, %ymm{}"),
    Target("avx512", X86, "vpdpbusd %zmm30, %zmm31, %zmm{}", ("icelake-server", "znver4")),
]


def output_of(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def widest_codelets(qloom: Path, scheme: str, target: Target) -> dict[str, list[str]]:
    """The assembly of the codelets that take the most tokens, on packed and on expanded weights."""
    with tempfile.TemporaryDirectory() as directory:
        options = ["--pack", "--op", "matmul", "--isa", target.isa, "-o", directory]
        subprocess.run([qloom, "gen", scheme, *options], stderr=subprocess.DEVNULL, check=True)
        source = next(Path(directory).glob("*_0.c")).read_text()
    names = (max(re.findall(rf"multiply_({kind}_\d+x\d+)", source)) for kind in KINDS)
    return {name: assemble(source, name, target) for name in names}


def assemble(source: str, name: str, target: Target) -> list[str]:
    source = re.sub(rf"(?ms)^CODELET void (?!\w+multiply_{name}).*?^}}$", "", source)
    flags = [f"--target={target.triple}", "-O2", "-std=c11", "-fPIC", "-S", "-o-", "-xc", "-"]
    lines = (
        re.sub(r"(//|# |#[A-Z]).*", "", line)
        for line in output_of("clang", *flags, text=source).splitlines()
    )
    return [" ".join(line.split()) for line in lines if line.strip()]


def inner_loop(lines: list[str], mnemonic: str) -> list[str]:
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}
    loops = (lines[labels.get(line.split()[-1], at + 1) : at + 1] for at, line in enumerate(lines))
    loop = min((loop for loop in loops if any(mnemonic in line for line in loop)), key=len)
    return [line for line in loop if not line.startswith(".")]


def count_spills(loop: list[str], mnemonic: str) -> int:
    """Stores to the stack of a register that a product wrote last."""
    accumulators: set[str] = set()
    spills = 0
    for line in loop:
        registers = re.findall(r"(?:\b[vqds]|%[xyz]mm)(\d+)", line)
        if re.search(r"^st.*\[(sp|x29)|, -?\d*\(%rsp\)$", line):
            spills += len(accumulators.intersection(registers))
        elif registers and not re.search(r"^st|\)$", line):
            written = registers[-1] if "%" in line else registers[0]
            (accumulators.add if mnemonic in line else accumulators.discard)(written)
    return spills


def products_per_cycle(mca: str, loop: list[str], product: str, target: Target, core: str) -> float:
    rounds, mnemonic = 100, product.split()[0]
    options = [f"-mtriple={target.triple}", f"-mcpu={core}", f"-iterations={rounds}"]
    text = "\n".join(line for line in loop if ".LBB" not in line)
    cycles = int(re.findall(r"Total Cycles: +(\d+)", output_of(mca, *options, text=text))[0])
    return rounds * sum(mnemonic in line for line in loop) / cycles


def report(mca: str, scheme: str, target: Target, name: str, lines: list[str]) -> bool:
    mnemonic, dot = target.product.split()[0], target.dot or target.product
    loop = inner_loop(lines, mnemonic)
    spills = count_spills(loop, mnemonic)
    passed, estimates = spills == 0, []
    for core in target.cores:
        peak = products_per_cycle(mca, [dot.format(i % 24) for i in range(96)], dot, target, core)
        share = target.work * products_per_cycle(mca, loop, target.product, target, core) / peak
        estimates.append(f"{core} {share:.0%} of {peak:.1f} {dot.split()[0]}/cycle")
        passed &= share >= GOAL or scheme != SCHEMES[0]
    verdict = "ok" if passed else "FAILED"
    print(f"{verdict:7}{target.isa:14}{scheme:36}{name:20}{spills} spills", *estimates, sep="  ")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qloom", type=Path, default=Path(__file__).parents[1] / "build/qloom")
    parser.add_argument("--mca", default="llvm-mca-19", help="default: %(default)s")
    options = parser.parse_args()
    results = [
        report(options.mca, scheme, target, name, lines)
        for target in TARGETS
        for scheme in SCHEMES
        for name, lines in widest_codelets(options.qloom, scheme, target).items()
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
