"""qloom.observers against each framework's own, after every one of a series of tensors."""

import paddle
import pytest
import torch
from keras.src.quantizers import quantizers as keras
from paddle.nn.quant import quant_layers
from paddle.quantization.observers.abs_max import AbsmaxObserverLayer
from support import each_float, same_bits, same_numbers
from torch.ao import quantization

import qloom
from qloom import observers


def series(dtype=torch.float32):
    """Starts with zeros, and then grows and shrinks."""
    yield torch.zeros(19, 67, dtype=dtype)
    for _ in range(40):
        yield (torch.randn(19, 67) * torch.randn(()).exp() + torch.randn(())).to(dtype)


@each_float
@pytest.mark.parametrize(
    ("theirs", "ours", "scheme"),
    [
        (quantization.MinMaxObserver, observers.RunningRange, "block=tensor"),
        (quantization.PerChannelMinMaxObserver, observers.RunningRange, "block=channel"),
        (quantization.MovingAverageMinMaxObserver, observers.MovingRange, "block=tensor"),
        (
            quantization.MovingAveragePerChannelMinMaxObserver,
            observers.MovingRange,
            "block=channel",
        ),
    ],
)
def test_torch(theirs, ours, scheme, dtype):
    scheme = f"torch.per_channel,{scheme}"
    theirs, ours = theirs(dtype=torch.qint8), ours(scheme)
    for x in series(dtype):
        theirs(x)
        ours.update(x)
        same_bits(ours.params["min"], theirs.min_val)
        same_bits(ours.params["max"], theirs.max_val)
        scale, zero = theirs.calculate_qparams()
        fields = qloom.calibrate(x, scheme, **ours.params)
        same_bits(fields["scale"], scale.double())
        same_numbers(fields["zero"], zero)


@each_float
@pytest.mark.parametrize("margin", [0, 2])
@pytest.mark.parametrize(("scheme", "largest"), [("keras.e4m3", 448.0), ("keras.e5m2", 57344.0)])
def test_keras_amax_history(scheme, largest, margin, dtype):
    ours = observers.AmaxHistory(scheme, depth=5, margin=margin)
    scale, history = torch.tensor(1.0), torch.zeros(5)
    for x in series(dtype):
        scale = keras.compute_float8_scale(history.max(), scale, largest, margin)
        history = keras.compute_float8_amax_history(x, history)
        ours.update(x)
        same_bits(ours.params["scale"], scale)
        same_bits(ours.state_dict()["history"], history)


@pytest.mark.parametrize("rate", [0.9, 0.37])
def test_paddle_moving_average(rate):
    theirs = quant_layers.FakeQuantMovingAverageAbsMax(moving_rate=rate)
    ours = observers.MovingAmax("paddle.moving_average", rate)
    for x in series():
        expected = theirs(paddle.to_tensor(x.numpy()))
        ours.update(x)
        same_bits(ours.amax, theirs._scale)
        same_bits(qloom.fake_quant(x, "paddle.moving_average", **ours.params), expected)


def test_paddle_moving_average_from_zero():
    theirs = quant_layers.MovingAverageAbsMaxScale()
    ours = observers.MovingAmax("paddle.moving_average", start=0)
    for x in series():
        theirs(paddle.to_tensor(x.numpy()))
        ours.update(x)
        same_bits(ours.amax, theirs._scale)


def test_paddle_running_maximum():
    theirs, ours = AbsmaxObserverLayer(None), observers.RunningRange("paddle.abs_max")
    for x in series():
        theirs(paddle.to_tensor(x.numpy()))
        ours.update(x)
        same_numbers(ours.amax, theirs._max)
