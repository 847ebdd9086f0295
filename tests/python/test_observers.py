"""Observers, against their rules worked out by hand."""

import copy

import numpy as np
import pytest

import qloom
from qloom.observers import AmaxHistory, MovingAmax, MovingRange, RunningRange


def observed(observer, *tensors):
    for tensor in tensors:
        observer.update(tensor)
    return {name: values.tolist() for name, values in observer.params.items()}


def test_a_running_range_follows_each_channel():
    scheme = "bits=8,block=channel,axis=1"
    observer = RunningRange(scheme)
    tensors = [[1, -254]], np.empty((0, 2)), [[127, 0], [2, 3]]
    assert observed(observer, *tensors) == {"min": [1, -254], "max": [127, 3]}
    assert observer.amax.tolist() == [[127, 254]]
    assert qloom.quantize([[8.0, 8.0]], scheme, **observer.params).codes().tolist() == [[8, 4]]
    with pytest.raises(ValueError, match="same blocks"):
        observer.update([[1, 2, 3]])


def test_moving_rules():
    assert observed(MovingRange("bits=8", rate=0.25), [0, 8], [-4, 0]) == {"min": [-1], "max": [6]}
    assert observed(MovingAmax("bits=8", rate=0.5, start=2), [-7]) == {"min": [-4], "max": [4]}


def test_the_history_scale_lags_by_one_tensor():
    observer = AmaxHistory("element=e4m3", depth=3)
    assert observed(observer) == observed(observer, [896]) == {"scale": [1]}
    assert observed(observer, [-3]) == {"scale": [2]}
    assert observer.state_dict()["history"].tolist() == [[3, 0, 896]]


@pytest.mark.parametrize("kind", [RunningRange, MovingRange, MovingAmax, AmaxHistory])
def test_a_restored_observer_carries_on(weights, kind):
    observer, restored = kind("bits=8,block=32"), kind("bits=8,block=32")
    observer.update(weights)
    restored.load_state_dict(observer.state_dict())
    twin = copy.deepcopy(observer)
    later = weights[::-1]
    assert observed(restored, later) == observed(twin, later) == observed(observer, later)


@pytest.mark.parametrize("tensors", [[], [np.empty(0)]])
def test_no_parameters_before_any_number(tensors):
    with pytest.raises(RuntimeError, match="no parameters yet"):
        observed(RunningRange("bits=8"), *tensors)


def test_bad_settings_and_states_are_refused():
    with pytest.raises(ValueError, match="rate"):
        MovingRange("bits=8", rate=2)
    with pytest.raises(ValueError, match="must have"):
        RunningRange("bits=8").load_state_dict({"min": [0]})
    with pytest.raises(ValueError, match="max must have shape"):
        RunningRange("bits=8").load_state_dict({"min": [0], "max": [1, 2]})
