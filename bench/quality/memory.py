"""Peak memory of calibrating and of a budget, on generated layers of Llama 3 8B's shapes.

It fails if what they allocate grows with the layers.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from generated import write_model
from judge import text
from models import ROOT, Shape, run_quietly

QLOOM = ROOT / "build/qloom"
COVARIANCE_MEGABYTES = 1000  # less than one layer's, so that one layer reaches the limit
MOST_GROWTH = 1.25


def peak_of(*command: str | Path) -> tuple[float, float]:
    """Gigabytes that it allocates, and of files that it maps, which the system can take back."""
    peaks = {"RssAnon": 0, "RssFile": 0}
    with subprocess.Popen([*command, "-t1"], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            for kind, kibibytes in re.findall(r"(RssAnon|RssFile):\s*(\d+)", status):
                peaks[kind] = max(peaks[kind], 1024 * int(kibibytes))
            time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{command[0]} failed")
    return peaks["RssAnon"] / 1e9, peaks["RssFile"] / 1e9


def measure(layers: int, folder: Path) -> tuple[float, float]:
    full, short, statistics = folder / "f16.gguf", folder / "q8_0.gguf", folder / "statistics"
    write_model(full, Shape(layers, width=4096, hidden=14336))
    run_quietly(QLOOM, "quantize", full, "-s", "ggml.q8_0", "-o", short)
    briefly = f"--tokens=128 --probe=8 --memory={COVARIANCE_MEGABYTES}".split()
    calibrating, mapped = peak_of(
        f"{QLOOM}-calibrate", short, "--text", text("calibration"), *briefly, "-o", statistics
    )
    budget = ["--bits=5", "-s", "ggml.q{4,5}_k", "--importance", str(statistics)]
    quantizing = sum(peak_of(QLOOM, "quantize", full, *budget, "-o", folder / "out.gguf"))
    sizes = (path.stat().st_size / 1e9 for path in (full, statistics))
    cells = (f"{gigabytes:.2f}" for gigabytes in (*sizes, calibrating, mapped, quantizing))
    print("|", " | ".join([str(layers), *cells]), "|", flush=True)
    return calibrating, quantizing


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench quality memory", description=__doc__)
    parser.add_argument("--layers", nargs="+", type=int, default=(1, 3))
    counts = sorted(parser.parse_args().layers)
    print("| Layers | F16 model, GB | Statistics | Calibrating | Its mapped Q8_0 | `--bits` |")
    print("|---:" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        peaks = [measure(layers, Path(folder)) for layers in counts]
    return any(last > MOST_GROWTH * first for first, last in zip(peaks[0], peaks[-1], strict=True))


if __name__ == "__main__":
    sys.exit(main())
