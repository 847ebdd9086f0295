#!/usr/bin/env python3
"""Writes runtime/scheme/grids.def from the tables of the pinned llama.cpp.

tools/write_grids.py "$(bench/peers llama-source)/llama.cpp" >runtime/scheme/grids.def
"""

import re
import struct
import sys
import textwrap
from pathlib import Path

# Our name: ggml's, and the factor that its decoders apply beside an odd sub-scale.
GRIDS = {
    "iq1": ("iq1s_grid", 1),
    "iq2_xxs": ("iq2xxs_grid", 1 / 8),
    "iq2_xs": ("iq2xs_grid", 1 / 8),
    "iq2_s": ("iq2s_grid", 1 / 8),
    "iq3_xxs": ("iq3xxs_grid", 1 / 4),
    "iq3_s": ("iq3s_grid", 1),
}

HEAD = """\
Data: ggml's grids, written from its ggml-common.h by tools/write_grids.py. They are under this
notice:

{licence}"""

FORM = """\
/* GRID(name, elements of an entry, (levels, ascending), entry...). An entry has a digit for each
 * element, lowest bits first, which is the number of its level. */"""


def read_table(header: str, name: str) -> list[tuple[int, ...]]:
    found = re.search(rf"(?s)BEGIN\(uint(\d+)_t, {name}, \w+\)(.*?)GGML_TABLE_END", header)
    if not found:
        sys.exit(f"write_grids.py: ggml-common.h has no table {name}")
    length = int(found[1]) // 8
    words = (int(word, 16) for word in re.findall(r"0x\w+", found[2]))
    return [struct.unpack(f"{length}b", word.to_bytes(length, "little")) for word in words]


def write_grid(name: str, vectors: list[tuple[int, ...]], factor: float) -> str:
    values = sorted({value for vector in vectors for value in vector})
    width = (len(values) - 1).bit_length()
    entries = (sum(values.index(v) << width * i for i, v in enumerate(row)) for row in vectors)
    levels = ", ".join(f"{value * factor:g}" for value in values)
    lines = textwrap.wrap(", ".join(f"0x{entry:04X}" for entry in entries), 95)
    return "\n    ".join([f"GRID({name}, {len(vectors[0])}, ({levels}),", *lines]) + ")"


def main(source: Path) -> None:
    header = (source / "ggml/src/ggml-common.h").read_text()
    head = HEAD.format(licence=(source / "LICENSE").read_text().strip())
    print("/*" + "\n".join(f" * {line}".rstrip() for line in head.splitlines())[2:] + " */\n")
    print(FORM)
    for name, (table, factor) in GRIDS.items():
        print("\n" + write_grid(name, read_table(header, table), factor))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
