"""A GGUF of random weights that reads bytes, so that it can be calibrated."""

from pathlib import Path

import numpy as np
from models import Shape, gguf

NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6


def write_model(path: Path, shape: Shape) -> None:
    """It holds one tensor at a time."""
    marks = {"<unk>": UNKNOWN, "<s>": CONTROL, "</s>": CONTROL}
    kinds = marks | {f"<0x{byte:02X}>": BYTE for byte in range(256)}
    kinds |= {f"▁{number or ''}": NORMAL for number in range(shape.vocabulary - len(kinds))}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    shape.describe(writer)
    types = {
        name: np.dtype("f4" if "norm" in name or "_inp" in name else "f2")
        for name, _ in shape.tensors()
    }
    for name, extents in shape.tensors():
        writer.add_tensor_info(
            name, extents, types[name], types[name].itemsize * int(np.prod(extents))
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(0)
    for name, extents in shape.tensors():
        pool = random.normal("norm" in name, 0.8 / shape.width**0.5, 1_000_003)
        writer.write_tensor_data(np.resize(pool.astype(types[name]), extents))
    writer.close()
