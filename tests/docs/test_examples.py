"""Runs the examples of the README and the manual, taken from the Markdown itself.

A page's blocks run in order in one directory. Its C fragments make one program, and its Python
blocks share their names. What is not run is listed below, and reported as skipped.
"""

import re
import subprocess
from pathlib import Path

import pytest

from .blocks import blocks_of

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

# Patterns for "LANGUAGE: TEXT".
NOT_RUN = {
    r"sh: \./dev ": "CI runs ./dev itself",
    r"sh: (CC=clang )?(meson|ninja) ": "a whole build, as ./dev examples and ./dev emulate make",
    r"sh: (sudo apt|CC=clang pip) ": "it installs; tests/python/check-package builds the package",
    r"sh: python3 bench/": "it needs the results of ./dev bench",
    r"sh: LD_PRELOAD=": "it needs llama.cpp's tools, which ./dev llama test-tools runs",
    r"sh: zcat ": "it reads a file of Debian's",
    r"sh: (aarch64-linux-gnu-gcc|\./tune) ": "it is for another machine",
    r"sh: qloom tune --catalog generated/": "it takes minutes",
    r"(cmake|meson): ": "an excerpt of what examples/ builds",
    r"lua: |: ": "an excerpt, not a program",
}

# Options that are added to a command, to keep it short.
CHEAPER = {
    r"qloom tune (?!.*--emit)": "--op dequantize --budget 1",
    r"qloom check ": "--type f32",
    r"qloom bench .*--shape 512x": "--shape 8x256x256",
    r"python -m qloom\.eval ": "--rounds 1 --generate 2",
}

PAGES = {
    str(path.relative_to(ROOT)): list(blocks_of(path.read_text(encoding="utf-8")))
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


def exemption_of(block):
    return next((key for key in NOT_RUN if re.match(key, f"{block.language}: {block.text}")), None)


def shell(command):
    for pattern, options in CHEAPER.items():
        if re.match(pattern, command):
            command = f"{command} {options}"
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_session(text):
    """A command and what it prints, where a line of dots stands for any lines."""
    command, *lines = text.removeprefix("$ ").splitlines()
    parts = ["(.*\n)*" if line.strip() == "..." else f"{re.escape(line)}\n" for line in lines]
    printed = shell(command)
    assert re.fullmatch("".join(parts), printed), f"{command} prints:\n{printed}"


def run_c(program):
    Path("example.c").write_text(program)
    strictly = "-std=c11 -Wall -Wextra -Werror"
    shell(f"cc {strictly} example.c $(pkg-config --libs qloom-file) -o example && ./example")


def as_program(fragments):
    headers = "".join(path.read_text() for path in (ROOT / "include").glob("*.h"))
    checks = "".join(
        f'#define {name}(...) checked({name}(__VA_ARGS__), "{name}")\n'
        for name in re.findall(r"QLOOM_API qloom_status (\w+)", headers)
    )
    return f'#include "{HERE}/given.h"\n{checks}int main(void) {{\n{"".join(fragments)}}}\n'


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize(
    "page", [page for page, blocks in PAGES.items() if not all(map(exemption_of, blocks))]
)
def test_page(page):
    names, fragments = {}, []
    for block in PAGES[page]:
        if exemption_of(block):
            continue
        match block.language:
            case "sh":
                shell(block.text)
            case "console":
                run_session(block.text)
            case "python":
                exec(compile(block.text, page, "exec"), names)
            case "c" if "int main(" in block.text:
                run_c(block.text)
            case "c":
                fragments.append(block.text)
            case other:
                pytest.fail(f"nothing runs a block of {other}; teach this test, or add to NOT_RUN")
    if fragments:
        run_c(as_program(fragments))


@pytest.mark.parametrize("pattern", NOT_RUN)
def test_exemption(pattern):
    pages = [page for page, blocks in PAGES.items() if pattern in map(exemption_of, blocks)]
    assert pages, "no example needs this exemption"
    pytest.skip(f"NOT RUN in {', '.join(pages)}: {pattern!r}: {NOT_RUN[pattern]}")
