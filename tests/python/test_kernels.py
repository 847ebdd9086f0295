"""Which kernel runs: built in, compiled on demand, or the interpreter."""

import pytest

import qloom

QUANTIZE = """
import warnings, qloom
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for size in (100, 200):
        q = qloom.quantize([3.0] * size, "bits=5,block=40,scale=bf16")
print(q.kernel, q.codes()[0], *[f"{w.category.__name__}@{w.filename}" for w in caught])
"""


def test_a_new_scheme_is_compiled(run_python):
    assert run_python(QUANTIZE) == f"{qloom.isas()[0]} 15"


def test_without_a_compiler_it_warns_once_and_interprets(run_python, tmp_path):
    printed = run_python(QUANTIZE, QLOOM_CC=str(tmp_path / "missing"))
    assert printed == "interpreter 15 InterpreterWarning@<string>"


@pytest.mark.parametrize("isa", [*qloom.isas(), "interpreter"])
def test_limiting_the_isa(weights, isa):
    best = qloom.quantize(weights, "ggml.q4_0")
    with qloom.limit_isa(isa):
        q = qloom.quantize(weights, "ggml.q4_0")
        assert qloom.from_bytes("ggml.q4_0", q.shape, q.data).kernel == isa
    assert (q.kernel, q.to_bytes()) == (isa, best.to_bytes())
    assert qloom.quantize(weights, "ggml.q4_0").kernel == best.kernel


def test_an_unknown_isa_is_refused():
    with pytest.raises(ValueError, match="portable"), qloom.limit_isa("mmx"):
        pass


def test_presets_need_no_compiler(run_python, tmp_path):
    script = """
import warnings, numpy, qloom
warnings.simplefilter("error", qloom.InterpreterWarning)
for name in qloom.presets():
    scheme = qloom.Scheme(name)
    given = {"group_index": [0] * 256} if scheme.block == "map" else {}
    for dtype in ("float32", "float16", "bfloat16"):
        x = numpy.ones((256, 256), dtype)
        q = qloom.quantize(x, scheme, **given)
        q.dequantize(), q.dequantize(dtype), qloom.calibrate(x, scheme, **given)
        qloom.fake_quant(x, scheme, **given), qloom.fake_quant_grad(x, x, scheme, **given)
        q.codes()
        print(q.kernel)
"""
    assert set(run_python(script, QLOOM_CC=str(tmp_path / "missing")).split()) == {qloom.isas()[0]}
