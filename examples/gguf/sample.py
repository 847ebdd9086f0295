"""Writes a GGUF with one matrix of random floats, for when no model is at hand."""

import random
import struct
import sys
from pathlib import Path

NAME, ROWS, COLUMNS = b"blk.0.ffn_up.weight", 200, 512

header = b"GGUF" + struct.pack("<IQQ", 3, 1, 0)  # version, tensors, keys
header += struct.pack("<Q", len(NAME)) + NAME + struct.pack("<IQQIQ", 2, COLUMNS, ROWS, 0, 0)
header += bytes(-len(header) % 32)
random.seed(0)
values = [random.gauss(0, 0.02) for _ in range(ROWS * COLUMNS)]
Path(sys.argv[1]).write_bytes(header + struct.pack(f"<{len(values)}f", *values))
