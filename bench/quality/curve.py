"""Draws one model's divergence against its size, from what ./dev bench quality printed.

python3 bench/quality/curve.py SmolLM2-135M < table.md > docs/quality.svg
"""

import math
import sys
from typing import NamedTuple

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 640, 360, 56, 60, 56, 44
OWN_COLOUR, PEER_COLOUR = "#1f6feb", "#6e7781"


class Point(NamedTuple):
    megabytes: float
    divergence: float
    mix: str


def read_points(family: str) -> tuple[list[Point], list[Point]]:
    """llama-quantize's with an imatrix, and qloom's at the same sizes."""
    theirs, ours = [], []
    for line in sys.stdin:
        match [cell.strip() for cell in line.split("|")[1:-1]]:
            case [model, mix, "size", "unseen", sizes, peer, own, *_] if model == family:
                peer_size, own_size = map(float, sizes.split(","))
                theirs.append(Point(peer_size, float(peer.split()[0]), mix))
                ours.append(Point(own_size, float(own.split()[0]), mix))
    if len(ours) < 2:
        sys.exit(
            f"the table needs two rows or more of {family} with the method size, on unseen text"
        )
    return sorted(theirs), sorted(ours)


def text(x: float, y: float, content: str, anchor: str = "start", colour: str = "#24292f") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{content}</text>'


def draw(family: str, theirs: list[Point], ours: list[Point]) -> list[str]:
    sizes, divergences, _ = zip(*theirs, *ours, strict=True)
    least, most = 5 * math.floor(min(sizes) / 5), 5 * math.ceil(max(sizes) / 5)
    lowest, highest = min(divergences) / 1.4, max(divergences) * 1.4

    def x_of(megabytes: float) -> float:
        return float(LEFT + (WIDTH - LEFT - RIGHT) * (megabytes - least) / (most - least))

    def y_of(divergence: float) -> float:
        share = math.log(highest / divergence) / math.log(highest / lowest)
        return TOP + (HEIGHT - TOP - BOTTOM) * share

    parts = [
        text(LEFT, 20, f"{family}: KL divergence from F16 on unseen text, against the file's size"),
        text(LEFT, 40, "● qloom quantize --size", colour=OWN_COLOUR),
        text(LEFT + 180, 40, "● llama-quantize with an imatrix", colour=PEER_COLOUR),
    ]
    for tick in (digit * 10.0**power for power in range(-4, 1) for digit in (1, 2, 5)):
        if lowest <= tick <= highest:
            parts.append(f'<path d="M{LEFT} {y_of(tick):.0f}H{WIDTH - RIGHT}" stroke="#d8dee4"/>')
            parts.append(text(LEFT - 8, y_of(tick) + 4, f"{tick:g}", "end"))
    parts += (text(x_of(mb), HEIGHT - 20, f"{mb} MB", "middle") for mb in range(least, most + 1, 5))
    line = " ".join(f"{x_of(p.megabytes):.1f},{y_of(p.divergence):.1f}" for p in ours)
    parts.append(f'<polyline points="{line}" fill="none" stroke="{OWN_COLOUR}" stroke-width="2"/>')
    for points, colour in (theirs, PEER_COLOUR), (ours, OWN_COLOUR):
        for point in points:
            x, y = x_of(point.megabytes), y_of(point.divergence)
            parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{colour}"/>')
            if points is theirs:
                parts.append(text(x + 8, y - 4, point.mix, colour=colour))
    return parts


if __name__ == "__main__":
    (family,) = sys.argv[1:]
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        *draw(family, *read_points(family)),
        "</svg>",
        sep="\n",
    )
