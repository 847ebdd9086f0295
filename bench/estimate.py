#!/usr/bin/env python3
"""Estimates with llvm-mca how near matmul's inner loops come to the peak of a core's product.

These are a model's numbers, with every load hitting the L1 cache. The exit status is 1 if a loop
spills an integer accumulator, or if Q4_0 falls under the floor. See docs/isas.md.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

Q4_0, Q4_K, PER_CHANNEL = "ggml.q4_0", "ggml.q4_k", "bits=8,block=channel,axis=0"
IN_GROUPS = (Q4_0, "ggml.q8_0", "bits=3,block=48,scale=f16,zero=int")
IN_SPANS = (Q4_K, "ggml.q3_k", PER_CHANNEL)
FLOOR = 0.45
X86, ARM = "x86_64-linux-gnu", "aarch64-linux-gnu"


class Target(NamedTuple):
    isa: str
    triple: str
    product: str  # the instruction that adds to an accumulator, with {} for its number
    cores: tuple[str, ...] = ()
    kinds: tuple[str, ...] = (r"bytes_\d+x\d+", r"expanded_bytes_\d+x\d+")  # of codelets
    schemes: tuple[str, ...] = IN_GROUPS


SDOT, SMMLA = "sdot v{}.4s, v30.16b, v31.4b[0]", "smmla v{}.4s, v30.16b, v31.16b"
VPDPBUSD = "vpdpbusd %zmm30, %zmm31, %zmm{}"
TARGETS = [
    Target("neon", ARM, "sadalp v{}.4s, v30.8h"),
    Target("neon-dotprod", ARM, SDOT, ("neoverse-n1", "neoverse-v2")),
    Target("neon-i8mm", ARM, SMMLA, ("neoverse-v2",), ("squares",), IN_GROUPS + IN_SPANS),
    Target("avxvnni", X86, "vpdpbusd %ymm14, %ymm15, %ymm{}"),
    Target("avx512", X86, VPDPBUSD, ("icelake-server", "znver4")),
]

# llvm-mca has no model of tiles, so their cycles are those of Intel's optimization manual. Its
# Sapphire Rapids has half of the real rate of vpdpbusd, and its Ice Lake the real one.
AMX = Target("amx", X86, VPDPBUSD, ("icelake-server",))
TILE_CYCLES = {"tdpb": 16, "tileloadd": 8, "tilestored": 16}
TILE_TOKENS, TILE_HALVES, DOTS_A_TILE_ROW = 16, 2, 4


def output_of(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def generate(qloom: Path, scheme: str, target: Target) -> str:
    with tempfile.TemporaryDirectory() as directory:
        options = ["--pack", "--op", "matmul", "--isa", target.isa, "-o", directory]
        subprocess.run([qloom, "gen", scheme, *options], stderr=subprocess.DEVNULL, check=True)
        return next(Path(directory).glob("*_0.c")).read_text()


def widest(source: str, kind: str) -> str:
    """Of the codelets of a kind, the first that takes the most tokens."""
    names = re.findall(rf"CODELET void \w+?_multiply_({kind}_\w+)", source)
    return str(max(names, key=lambda name: name.rsplit("_", 1)[0]))


def stack_columns(source: str) -> int:
    return int(re.findall(r"stacks of \d+ by (\d+) bytes", source)[0])


def assemble(source: str, name: str, target: Target) -> list[str]:
    source = re.sub(rf"(?ms)^CODELET void (?!\w+multiply_{name}).*?^}}$", "", source)
    flags = [f"--target={target.triple}", "-O2", "-std=c11", "-fPIC", "-S", "-o-", "-xc", "-"]
    lines = (
        re.sub(r"(//|# |#[A-Z]).*", "", line)
        for line in output_of("clang", *flags, text=source).splitlines()
    )
    return [" ".join(line.split()) for line in lines if line.strip()]


def loops_with(lines: list[str], mnemonic: str) -> list[range]:
    """The innermost first."""
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}
    loops = (range(labels.get(line.split()[-1], at + 1), at + 1) for at, line in enumerate(lines))
    return sorted((r for r in loops if any(mnemonic in lines[at] for at in r)), key=len)


def trace(lines: list[str], mnemonic: str, least: int = 1) -> list[str]:
    """A turn of the innermost loop, or, to have `least` of the instruction, of the next one out."""
    loops = loops_with(lines, mnemonic)
    counts = [sum(mnemonic in lines[at] for at in loop) for loop in loops]
    # Whole stacks have a loop of their own, beside a shorter one for the tokens left over.
    whole = counts.index(3 * counts[0]) if 3 * counts[0] in counts and least > 1 else 0
    inner = loops[whole]
    outer = [loop for loop in loops[whole + 1 :] if inner.start in loop]
    turns = -(-least // counts[whole])
    places = list(inner) * turns
    if turns > 1:
        around = next(loop for loop in outer if any("fmul" in lines[at] for at in loop))
        places += [*range(inner.stop, around.stop), *range(around.start, inner.start)]
    return [lines[at] for at in places if not lines[at].startswith(".")]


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


def cycles(mca: str, loop: list[str], target: Target, core: str) -> float:
    rounds = 30
    options = [f"-mtriple={target.triple}", f"-mcpu={core}", f"-iterations={rounds}"]
    text = "\n".join(line for line in loop if ".LBB" not in line)
    return int(re.findall(r"Total Cycles: +(\d+)", output_of(mca, *options, text=text))[0]) / rounds


def peak(mca: str, target: Target, core: str) -> float:
    count = 960
    return count / cycles(mca, [target.product.format(i % 24) for i in range(count)], target, core)


def report(mca: str, scheme: str, target: Target, source: str, kind: str) -> bool:
    name, mnemonic = widest(source, kind), target.product.split()[0]
    lines = assemble(source, name, target)
    squares_a_column = 1.5
    least = int(stack_columns(source) * squares_a_column) if kind == "squares" else 1
    loop = trace(lines, mnemonic, least)
    spills = count_spills(trace(lines, mnemonic), mnemonic)
    passed, estimates = spills == 0, []
    for core in target.cores:
        most = peak(mca, target, core)
        share = sum(mnemonic in line for line in loop) / cycles(mca, loop, target, core) / most
        estimates.append(f"{core} {share:.0%} of {most:.1f} {mnemonic}/cycle")
        passed &= share >= FLOOR or scheme != Q4_0
    verdict, name = "ok" if passed else "FAILED", name.rsplit("_", 1)[0]
    print(f"{verdict:7}{target.isa:14}{scheme:36}{name:20}{spills} spills", *estimates, sep="  ")
    return passed


def report_tiles(mca: str, scheme: str, source: str) -> None:
    """Against the vector loop, if the tiles and the scaling take turns, and if they overlap."""
    core, rows = AMX.cores[0], TILE_TOKENS * TILE_HALVES
    dots = trace(assemble(source, widest(source, AMX.kinds[1]), AMX), "vpdpbusd")
    dot_cycles = cycles(mca, dots, AMX, core) / sum("vpdpbusd" in line for line in dots)
    vectors = dot_cycles * rows * stack_columns(source) / DOTS_A_TILE_ROW

    lines = assemble(source, widest(source, "byte_tiles"), AMX)
    units = sum("vcvtdq2ps" in line for line in lines)
    scaling = rows * cycles(mca, trace(lines, "vcvtdq2ps"), AMX, core)
    products, loads, stores = (
        each * sum(line.startswith(name) for line in lines) / units
        for name, each in TILE_CYCLES.items()
    )
    in_turn = max(products, loads) + stores + scaling
    overlapped = max(products, loads + stores, scaling)
    gains = f"{vectors / in_turn:.1f} to {vectors / overlapped:.1f} times vpdpbusd's loop"
    print(f"{'':7}{AMX.isa:14}{scheme:36}{'byte_tiles':20}{gains}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qloom", type=Path, default=Path(__file__).parents[1] / "build/qloom")
    parser.add_argument("--mca", default="llvm-mca-19", help="default: %(default)s")
    options = parser.parse_args()
    passed = True
    for target in TARGETS:
        for scheme in target.schemes:
            source = generate(options.qloom, scheme, target)
            for kind in target.kinds:
                passed &= report(options.mca, scheme, target, source, kind)
    for scheme in (Q4_0, *IN_SPANS):
        report_tiles(options.mca, scheme, generate(options.qloom, scheme, AMX))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
