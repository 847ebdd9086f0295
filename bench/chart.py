"""Draws the README's chart from the matmul benchmark's results.

python3 bench/chart.py build/bench/matmul.json > docs/matmul.svg
"""

import argparse
import json
import sys
from html import escape
from pathlib import Path
from typing import TypedDict


class Contender(TypedDict):
    name: str
    rate: float


class Case(TypedDict):
    name: str
    contenders: list[Contender]


Bars = dict[str, float]

PANELS = {"m=1": "1 token, weights from DRAM", "m=8": "8 tokens", "m=512": "512 tokens"}
FAMILIES = {"qloom": "qloom", "ggml": "ggml", "onnxruntime": "ONNX Runtime"}
OWN_COLOUR, PEER_COLOUR = "#1f6feb", "#9aa4b1"

MARGIN, FORMAT_WIDTH, LABEL_WIDTH, PANEL_WIDTH, NUMBER_WIDTH = 16, 80, 100, 220, 50
HEADING_HEIGHT, BAR_PITCH, GROUP_GAP = 72, 18, 14


def label(name: str, ggml_type: str) -> str | None:
    """What the chart calls a contender; None for limits, and for stand-ins of another format."""
    family, *details = name.split()
    if family in ("ggml", "library") and ggml_type not in details:
        return None
    return details[0] if family == "library" else FAMILIES.get(family)


def best_rates(cases: list[Case], weights: str, height: str) -> Bars:
    """Each library's rate in its fastest mode and build."""
    wanted = {weights, height, "repacked", "k=4096", "threads=1"}
    wanted |= {"cold"} if height == "m=1" else set()
    bars: Bars = {}
    for case in cases:
        if wanted <= set(case["name"].split()):
            for contender in case["contenders"]:
                if name := label(contender["name"], weights):
                    bars[name] = max(bars.get(name, 0), contender["rate"])
    return bars


def text(x: float, y: float, content: str, *, bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{weight}>{escape(content)}</text>'


def panel_left(index: int) -> int:
    return MARGIN + FORMAT_WIDTH + LABEL_WIDTH + index * PANEL_WIDTH


def bar(panel: int, baseline: int, rate: float, full_scale: float, *, own: bool) -> str:
    left = panel_left(panel)
    width = (PANEL_WIDTH - NUMBER_WIDTH) * rate / full_scale
    return (
        f'<rect x="{left}" y="{baseline - 11}" width="{width:.1f}" height="14" rx="2" '
        f'fill="{OWN_COLOUR if own else PEER_COLOUR}"/>'
    ) + text(left + width + 5, baseline, f"{rate:.0f}", bold=own)


def draw(groups: dict[str, list[Bars]], cpu: str) -> str:
    """A group is a weight format, with its bars in each panel. All bars share one scale."""
    full_scale = max(rate for group in groups.values() for bars in group for rate in bars.values())
    title = f"Quantized matmul in GOP/s: N = K = 4096, one core of {cpu}"
    parts = [text(MARGIN, MARGIN + 8, title, bold=True)]
    parts += [text(panel_left(i), HEADING_HEIGHT - 20, t) for i, t in enumerate(PANELS.values())]
    y = HEADING_HEIGHT
    for weights, group in groups.items():
        parts.append(text(MARGIN, y, weights, bold=True))
        for name in dict.fromkeys(name for bars in group for name in bars):
            parts.append(text(MARGIN + FORMAT_WIDTH, y, name))
            parts += [
                bar(panel, y, bars[name], full_scale, own=name == "qloom")
                for panel, bars in enumerate(group)
                if name in bars
            ]
            y += BAR_PITCH
        y += GROUP_GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{panel_left(len(PANELS))}" '
            f'height="{y - GROUP_GAP}" font-family="sans-serif" font-size="12" fill="#1f2328">',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints an SVG chart of matmul results.")
    parser.add_argument("results", type=Path, help="the JSON that `bench/run matmul` wrote")
    parser.add_argument("formats", nargs="*", default=["q4_0", "int4_b128", "q5_0", "q8_0"])
    arguments = parser.parse_args()
    try:
        results = json.loads(arguments.results.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {arguments.results}: {error}")
    groups = {
        weights: [best_rates(results["cases"], weights, height) for height in PANELS]
        for weights in arguments.formats
    }
    if missing := [weights for weights, group in groups.items() if not any(group)]:
        parser.error(f"{arguments.results} has no results for {', '.join(missing)}")
    sys.stdout.write(draw(groups, results["cpu"]))


if __name__ == "__main__":
    main()
