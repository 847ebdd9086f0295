"""Running the build's command, and other programs."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*words):
    """Returns the standard output. A warning counts as a failure."""
    done = subprocess.run(words, capture_output=True, encoding="utf-8", check=False)
    if done.returncode or "warning" in done.stderr:
        raise SystemExit(f"Bail out! {' '.join(map(str, words))}: {done.stderr}")
    return done.stdout


def qloom(build, *words):
    return run(build / "qloom", *words)


def generate(build, *words):
    """Returns a bundle's source and header."""
    qloom(build, "gen", "--isa=portable", "--type=f32", "--prefix=my", "-o", ".", *words)
    return Path("my.c").read_text(), Path("my.h").read_text()
