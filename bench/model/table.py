"""Times whole models in stock llama.cpp, with and without qloom, and prints a Markdown table.

The two take turns, and each figure is the best of its runs.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from models import ROOT, TOOLS, model

ROWS = {
    "1B shapes": "Q4_0 Q8_0 IQ4_NL MXFP4 Q4_K_M Q5_K_M Q3_K_M Q2_K IQ4_XS",
    "SmolLM2-135M": "Q4_0 Q4_K_M",
    "experts": "Q4_K_M MXFP4",
}
COLUMNS = {"pp": "Prompt (pp512)", "tg": "Generation (tg64)", "batch": "8 sequences at once"}


def run_tool(library: str, tool: str, path: Path, options: str) -> list[dict[str, Any]]:
    """With an empty `library`, the tool is stock."""
    command = [str(TOOLS / tool), "-m", str(path), *options.split()]
    done = subprocess.run(
        command, env={**os.environ, "LD_PRELOAD": library}, capture_output=True, text=True
    )
    if done.returncode or ("qloom: took" in done.stderr) != bool(library):
        sys.exit(f"{done.stderr}\n{tool} failed, or qloom was not as asked: {library or 'off'}")
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def speed(library: str, path: Path, column: str, threads: int) -> float:
    """Tokens a second. The first of a process's runs warms it up."""
    if column == "batch":
        options = f"-t {threads} -c 2048 -npp 8 -ntg 16,16 -npl 8 --output-format jsonl"
        runs = run_tool(library, "llama-batched-bench", path, options)
        return float(max(run["speed_tg"] for run in runs))
    test = {"pp": "-p 512 -n 0", "tg": "-p 0 -n 64"}[column]
    (run,) = run_tool(
        library, "llama-bench", path, f"-t {threads} {test} -r 2 --no-warmup -o jsonl"
    )
    return float(max(run["samples_ts"]))


def cell(library: str, path: Path, column: str, threads: int, rounds: int) -> str:
    turns = [[speed(each, path, column, threads) for each in ("", library)] for _ in range(rounds)]
    stock, ours = map(max, zip(*turns, strict=True))
    return f"{ours / stock:.2f}x ({ours:.0f} t/s; stock {stock:.0f})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench model", description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression: '1B.*K_M|torch'")
    parser.add_argument("-c", "--columns", nargs="+", choices=COLUMNS, default=[*COLUMNS])
    parser.add_argument("-t", "--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("-r", "--rounds", type=int, default=2)
    parser.add_argument("--library", type=Path, default=ROOT / "build/libggml-qloom.so")
    arguments = parser.parse_args()
    wanted = re.compile(arguments.rows, re.IGNORECASE).search
    rows = [(family, mix) for family, mixes in ROWS.items() for mix in mixes.split()]
    paths = {name: model(*row) for row in rows if wanted(name := ", ".join(row))}
    if not paths and not wanted("torch"):
        parser.error(f"no row matches; they are torch; {'; '.join(map(', '.join, rows))}")

    library, columns = str(arguments.library.resolve()), arguments.columns
    print_row("Model", "Threads", *map(COLUMNS.get, columns))
    print_row(*["---"] * (2 + len(columns)))
    for name, path in paths.items():
        for threads in arguments.threads:
            cells = (cell(library, path, column, threads, arguments.rounds) for column in columns)
            print_row(name, threads, *cells)
    if wanted("torch"):
        command = [f"{ROOT}/tests/oracle/python", f"{ROOT}/bench/model/torch_model.py", "-t"]
        sys.exit(subprocess.run([*command, *map(str, arguments.threads)]).returncode)


if __name__ == "__main__":
    main()
