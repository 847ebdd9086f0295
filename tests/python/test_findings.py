"""Nothing that spoils a result passes silently."""

import numpy as np
import pytest

import qloom
from qloom import Finding
from qloom.observers import AmaxHistory, MovingAmax, MovingRange, RunningRange


def ones_and(value):
    return np.array([value] + [1] * 31, np.float32)


@pytest.mark.parametrize("call", [qloom.quantize, qloom.calibrate])
@pytest.mark.parametrize(
    ("scheme", "value", "finding", "message"),
    [
        ("ggml.q4_0", 600_000, Finding.UNFIT_SCALE, "scale does not fit"),
        ("bits=4,block=32,scale=f16", 1e6, Finding.UNFIT_SCALE, "scale does not fit"),
        ("ggml.q4_1", -1e5, Finding.UNFIT_ZERO, "bias does not fit"),
        ("bits=4,block=32,scale=f16", np.nan, Finding.READ_NAN, "holds NaN"),
        ("bits=4,block=32,scale=f16", -np.inf, Finding.READ_INFINITY, "holds an infinity"),
    ],
)
def test_a_spoiled_tensor_is_refused_or_recorded(call, scheme, value, finding, message):
    with qloom.record_findings() as found:
        call(ones_and(2), scheme)
        assert not found
        call(ones_and(value), scheme)
    assert found == {finding}
    with pytest.raises(ValueError, match=message):
        call(ones_and(value), scheme)


def test_recording_keeps_the_frameworks_bits():
    with qloom.record_findings():
        assert qloom.quantize(ones_and(600_000), "ggml.q4_0").scale == -np.inf


def test_fake_quant_refuses_only_what_it_spoils_itself():
    with pytest.raises(ValueError, match="scale does not fit"):
        qloom.fake_quant(ones_and(600_000), "ggml.q4_0")
    assert not np.isfinite(qloom.fake_quant(ones_and(np.inf), "ggml.q4_0")[0])


def test_dequantizing_to_float16_does_not_overflow():
    q = qloom.quantize(ones_and(70_000), "ggml.q4_0")
    assert q.dequantize()[0] == pytest.approx(70_000, rel=1e-3)
    with pytest.raises(ValueError, match="too large for float16"):
        q.dequantize(np.float16)
    with qloom.record_findings() as found:
        assert q.dequantize(np.float16)[0] == np.inf
    assert found == {Finding.WROTE_INFINITY}


def test_nor_does_gathering_rows():
    q = qloom.quantize(np.stack([ones_and(1), ones_and(70_000)]), "ggml.q4_0")
    assert (qloom.gather_rows(q, [0], np.float16) == 1).all()
    with pytest.raises(ValueError, match="too large for float16"):
        qloom.gather_rows(q, [1], np.float16)


@pytest.mark.parametrize("kind", [RunningRange, MovingRange, MovingAmax, AmaxHistory])
def test_an_observer_refuses_nan_and_stays_as_it_was(kind):
    observer = kind("bits=8")
    observer.update([1, -2])
    before = observer.state_dict()
    with pytest.raises(ValueError, match="holds NaN"):
        observer.update([np.nan, 9])
    np.testing.assert_equal(observer.state_dict(), before)


def test_a_range_that_has_diverged_does_not_give_zeros():
    observer = MovingRange("bits=8")
    for x in [1, np.inf], [1, 2]:  # Inf less Inf, as in PyTorch
        observer.update(x)
    assert np.isnan(observer.params["max"]).all()
    with pytest.raises(ValueError, match="range is not finite"):
        qloom.fake_quant([1, 2], "bits=8", **observer.params)


@pytest.mark.parametrize("code", [8, -9, 256, 257, 2**32])
def test_pack_refuses_a_code_that_does_not_fit(code):
    with pytest.raises(ValueError, match=f"{code}, which does not fit"):
        qloom.pack([1, code], "bits=4")
