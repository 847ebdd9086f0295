"""Times each qloom operation against the same one in its framework, on one thread.

Run it with `./dev bench frameworks`. It checks that both sides give the same bits, lets them take
turns, and prints the medians as Markdown.
"""

import argparse
import ctypes
import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import executorch_kernels as executorch
import paddle
import torch
from keras.src.quantizers import quantizers as keras
from support import array, same_bits, same_numbers

import qloom

USUAL, FAR = 1.3, 5.0  # the least ratios that we aim for
INT8 = (-128, 127, torch.int8)

Call = Callable[[], Any]


@dataclass(frozen=True)
class Race:
    operation: str
    scheme: str
    theirs: Call
    ours: Call
    check: Callable[[Any, Any], None]
    target: float

    def run(self, rounds: int) -> tuple[float, float]:
        """The median seconds of the framework and of qloom."""
        self.check(self.ours(), self.theirs())
        turns = [(seconds(self.theirs), seconds(self.ours)) for _ in range(rounds)]
        theirs, ours = zip(*turns, strict=True)
        return statistics.median(theirs), statistics.median(ours)


def seconds(call: Call) -> float:
    call()  # The other side has just had the caches.
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def first(result: Any) -> Any:
    return result[0] if isinstance(result, (tuple, list)) else result


def arrays(given: dict[str, Any]) -> dict[str, Any]:
    return {name: array(values) for name, values in given.items()}


def quantize(name: str, theirs: Call, x: Any, scheme: str, **given: Any) -> Race:
    call = partial(qloom.quantize, array(x), scheme, threads=1, **arrays(given))
    return Race(
        name,
        scheme,
        theirs,
        partial(call, out=call()),
        lambda q, result: same_numbers(q.codes(), first(result)),
        FAR if "per_token" in scheme else USUAL,
    )


def dequantize(name: str, theirs: Call, x: Any, scheme: str, **given: Any) -> Race:
    q = qloom.quantize(array(x), scheme, **arrays(given))
    ours = partial(q.dequantize, out=array(x).copy(), threads=1)
    return Race(name, scheme, theirs, ours, same_bits, FAR if "per_token" in scheme else USUAL)


def calibrate(name: str, theirs: Call, x: Any, scheme: str) -> Race:
    return Race(
        name,
        scheme,
        theirs,
        partial(qloom.calibrate, array(x), scheme, threads=1),
        lambda fields, result: same_numbers(fields["scale"], result[0]),
        FAR if "per_token" in scheme else USUAL,
    )


def fake_quant(name: str, theirs: Call, x: Any, scheme: str, **given: Any) -> Race:
    out = array(x).copy()
    ours = partial(qloom.fake_quant, array(x), scheme, out=out, threads=1, **arrays(given))
    return Race(name, scheme, theirs, ours, lambda y, result: same_bits(y, first(result)), FAR)


def keras_quantizers(x: Any) -> Iterator[Race]:
    for floats in (x, x.half(), x.bfloat16()):
        name = f"abs_max_quantize, {array(floats).dtype}"
        yield quantize(name, partial(keras.abs_max_quantize, floats, -1), floats, "keras.abs_max")

    scheme = "keras.gptq,block=token"
    choose = partial(keras.compute_quantization_parameters, x, bits=4, per_channel=True)
    yield calibrate("compute_quantization_parameters", choose, x, scheme)
    scale, zero, maxq = choose()
    given = {"scale": scale, "zero": zero}
    forward = partial(keras.quantize_with_zero_point, x, scale, zero, maxq)
    yield quantize("quantize_with_zero_point", forward, x, scheme, **given)
    back = partial(keras.dequantize_with_zero_point, forward().to(torch.uint8), scale, zero)
    yield dequantize("dequantize_with_zero_point", back, x, scheme, **given)

    scale, zero, maxq = choose(group_size=128)
    index = (torch.randperm(x.shape[1]) // 128).int()
    given = {"scale": scale, "zero": zero, "group_index": index}
    forward = partial(keras.quantize_with_sz_map, x, scale, zero, index, maxq)
    yield quantize("quantize_with_sz_map", forward, x, "keras.gptq,block=map", **given)
    back = partial(keras.dequantize_with_sz_map, forward().to(torch.uint8), scale, zero, index)
    yield dequantize("dequantize_with_sz_map", back, x, "keras.gptq,block=map", **given)


def keras_fake_quant(x: Any) -> Iterator[Race]:
    name = "fake_quant_with_min_max_vars"
    low = -2 - torch.rand(x.shape[1])
    for scheme, bottom, axis in (("", low[0], None), (",block=channel", low, -1)):
        call = partial(keras.fake_quant_with_min_max_vars, x, bottom, -bottom, axis=axis)
        yield fake_quant(name, call, x, "keras.fake_quant" + scheme, min=bottom, max=-bottom)

    scheme, grad = "keras.fake_quant", torch.randn_like(x)
    leaves = [leaf.clone().requires_grad_() for leaf in (x, low[0], -low[0])]
    y = keras.fake_quant_with_min_max_vars(*leaves)
    settings = {"out": array(x).copy(), "min": array(low[0]), "max": array(-low[0])}
    yield Race(
        f"{name}, backward",
        scheme,
        partial(torch.autograd.grad, y, leaves, grad, retain_graph=True),
        partial(qloom.fake_quant_grad, array(x), array(grad), scheme, threads=1, **settings),
        lambda ours, theirs: same_bits(ours[0], theirs[0]),
        FAR,
    )

    scale = torch.tensor(0.01)
    for scheme, element in (("keras.e4m3", "float8_e4m3fn"), ("keras.e5m2", "float8_e5m2")):
        call = partial(keras.quantize_and_dequantize, x, scale, element, "float32")
        yield fake_quant("quantize_and_dequantize", call, x, scheme, scale=scale)


def keras_packing(x: Any) -> Iterator[Race]:
    codes = torch.randint(-8, 8, x.shape, dtype=torch.int8)
    for axis in (0, 1):
        scheme = f"keras.int4,axis={axis}"
        packed = keras.pack_int4(codes, axis)[0]
        data = array(packed.view(torch.uint8)).copy()
        yield Race(
            "pack_int4",
            scheme,
            partial(keras.pack_int4, codes, axis),
            partial(qloom.pack, array(codes), scheme, out=data.copy(), threads=1),
            lambda ours, theirs: same_numbers(ours, theirs[0].view(torch.uint8)),
            FAR,
        )
        yield Race(
            "unpack_int4",
            scheme,
            partial(keras.unpack_int4, packed, x.shape[axis], axis),
            partial(qloom.unpack, data, scheme, codes.shape, out=array(codes).copy(), threads=1),
            same_numbers,
            FAR,
        )


def affine_forms(x: Any) -> Iterator[tuple[str, tuple[Any, ...], dict[str, Any]]]:
    """Each form that PyTorch and ExecuTorch share, with their arguments and with ours."""
    scale = torch.rand(len(x), 1, dtype=torch.float64) / 50 + 0.01
    zero = torch.randint(-9, 9, scale.shape)
    yield "per_tensor", (0.03, 3, *INT8), {"scale": 0.03, "zero": 3}
    yield "per_channel", (scale.ravel(), zero.ravel(), 0, *INT8), {"scale": scale, "zero": zero}
    yield "per_token", (scale, zero, *INT8), {"scale": scale, "zero": zero}


def torch_races(x: Any) -> Iterator[Race]:
    ops = torch.ops.quantized_decomposed
    scale = torch.rand(len(x), x.shape[1] // 128, dtype=torch.float64) / 50 + 0.01
    zero = torch.randint(-9, 9, scale.shape)
    groups = ("per_channel_group", (scale, zero, *INT8, 128), {"scale": scale, "zero": zero})
    for form, arguments, given in (*affine_forms(x), groups):
        scheme = "torch." + form.replace("channel_group", "group")
        forward = partial(getattr(ops, f"quantize_{form}").default, x, *arguments)
        yield quantize(f"quantize_{form}", forward, x, scheme, **given)
        arguments += (torch.float32,) if form in ("per_token", "per_channel_group") else ()
        back = partial(getattr(ops, f"dequantize_{form}").default, forward(), *arguments)
        yield dequantize(f"dequantize_{form}", back, x, scheme, **given)

    choose = partial(ops.choose_qparams.tensor, x, -128, 127, 2**-23, torch.int8)
    yield calibrate("choose_qparams", choose, x, "torch.per_tensor")
    choose = partial(ops.choose_qparams_per_token_asymmetric.default, x, torch.int8)
    yield calibrate("choose_qparams_per_token_asymmetric", choose, x, "torch.per_token")
    scale, zero = scale[:, 0].float(), zero[:, 0].int()
    call = partial(ops.fake_quant_per_channel, x, scale, zero, 0, -128, 127)
    scheme = "torch.per_channel,scale=f32"
    yield fake_quant("fake_quant_per_channel", call, x, scheme, scale=scale, zero=zero)


def executorch_races(x: Any) -> Iterator[Race]:
    for form, arguments, given in affine_forms(x):
        scheme, codes = f"executorch.{form}", torch.empty(x.shape, dtype=torch.int8)
        forward = partial(getattr(executorch, f"quantize_{form}"), x, *arguments, out=codes)
        yield quantize(f"quantize_{form}", forward, x, scheme, **given)
        arguments += (torch.float32,) if form == "per_token" else ()
        kernel = getattr(executorch, f"dequantize_{form}")
        back = partial(kernel, forward(), *arguments, out=torch.empty_like(x))
        yield dequantize(f"dequantize_{form}", back, x, scheme, **given)

    outputs = executorch.chosen(1)
    choose = partial(executorch.choose_per_tensor, x, -128, 127, 0.0, torch.int8, **outputs)
    yield calibrate("choose_qparams", choose, x, "executorch.per_tensor")
    choose = partial(executorch.choose_per_token, x, torch.int8, **executorch.chosen(len(x), 1))
    yield calibrate("choose_qparams_per_token_asymmetric", choose, x, "executorch.per_token")


def paddle_races(x: Any) -> Iterator[Race]:
    ops, tensor = paddle._C_ops, paddle.to_tensor(array(x))
    for race, name, arguments, scheme in (
        (quantize, "fake_quantize_abs_max", (), "abs_max"),
        (fake_quant, "fake_quantize_dequantize_abs_max", (), "abs_max"),
        (quantize, "fake_channel_wise_quantize_abs_max", (0, False), "channel_wise"),
        (fake_quant, "fake_channel_wise_quantize_dequantize_abs_max", (0,), "channel_wise"),
    ):
        call = partial(getattr(ops, name), tensor, 8, 1, *arguments)
        yield race(name, call, x, f"paddle.{scheme}")

    scale, zero = paddle.full([1], 3.0), paddle.zeros([1])
    name = "fake_quantize_dequantize_moving_average_abs_max"
    call = partial(getattr(ops, name), tensor, scale, zero, zero, 0.9, 8, True, 1)
    yield fake_quant(name, call, x, "paddle.moving_average", scale=3.0)

    ops, attributes = paddle._legacy_C_ops, ("quant_axis", -1, "round_type", 0)
    forward = partial(ops.quantize_linear, tensor, scale, zero, *attributes)
    yield quantize("quantize_linear", forward, x, "paddle.linear", scale=3.0)
    back = partial(ops.dequantize_linear, forward() + 0.0, scale, zero, *attributes)
    yield dequantize("dequantize_linear", back, x, "paddle.linear", scale=3.0)


def keep_freed_memory() -> None:
    """Spares the frameworks' temporaries the page faults of fresh memory, which would favour us."""
    trim_threshold, mmap_max = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="only rows that contain this text")
    parser.add_argument("--rows", type=int, default=512)
    parser.add_argument("--columns", type=int, default=2048, help="a multiple of 128")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    if min(options.rows, options.rounds, options.columns) < 1 or options.columns % 128:
        parser.error("sizes must be positive, and --columns a multiple of 128")

    keep_freed_memory()
    gc.disable()
    torch.set_num_threads(1)
    paddle.base.core.set_num_threads(1)
    torch.manual_seed(0)
    x = torch.randn(options.rows, options.columns)
    kernel = qloom.quantize(x, "keras.abs_max").kernel
    print(
        f"{options.rows} x {options.columns}, one thread, {kernel}, medians of {options.rounds}\n"
    )
    print("| Operation | Scheme | Framework, us | qloom, us | Ratio | Target |")
    print("|---|---|--:|--:|--:|---|")
    suites = keras_quantizers, keras_fake_quant, keras_packing
    missed = 0
    for suite in (*suites, torch_races, executorch_races, paddle_races):
        for race in suite(x):
            if options.filter not in f"{race.operation} {race.scheme}":
                continue
            theirs, ours = race.run(options.rounds)
            is_missed = theirs / ours < race.target
            missed += is_missed
            print(
                f"| `{race.operation}` | `{race.scheme}` | {theirs * 1e6:.0f} | {ours * 1e6:.0f} "
                f"| {theirs / ours:.1f} | {race.target:g}{', **missed**' if is_missed else ''} |",
                flush=True,
            )
    print(f"targets missed: {missed}", file=sys.stderr)


if __name__ == "__main__":
    main()
