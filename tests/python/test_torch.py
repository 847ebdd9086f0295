"""torch tensors, and the FakeQuantize module."""

import io

import pytest

import qloom
from qloom.observers import MovingRange

torch = pytest.importorskip("torch", reason="NOT TESTED: torch is not installed")
from qloom.torch import FakeQuantize, fake_quant  # noqa: E402


def test_importing_qloom_leaves_torch_alone(run_python):
    assert run_python("import sys, qloom; print('torch' in sys.modules)") == "False"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tensors_in_give_tensors_out(weights, dtype):
    x = torch.from_numpy(weights).to(dtype).requires_grad_().T
    scheme = "bits=4,block=3,scale=bf16,zero=int"
    q, expected = qloom.quantize(x, scheme), qloom.quantize(x.detach().float().numpy(), scheme)
    assert q.to_bytes() == expected.to_bytes()
    types = q.data.dtype, q.scale.dtype, q.zero.dtype, q.codes().dtype
    assert types == (torch.uint8, torch.bfloat16, torch.int8, torch.int8)
    floats = torch.from_numpy(expected.dequantize()).to(dtype)
    assert torch.equal(q.dequantize(dtype), floats)
    assert torch.equal(qloom.fake_quant(x, scheme), floats)
    assert torch.equal(
        qloom.from_bytes(scheme, x.shape, q.data, **q.params).dequantize(dtype), floats
    )
    assert torch.equal(qloom.unpack(qloom.pack(q.codes(), scheme), scheme, x.shape), q.codes())


def test_a_tensor_as_output():
    out = torch.empty(2, dtype=torch.bfloat16)
    assert qloom.quantize(torch.tensor([1.0, 127.0]), "bits=8").dequantize(out=out) is out
    assert out.tolist() == [1, 127]


def test_other_devices_are_refused():
    with pytest.raises(ValueError, match="CPU"):
        qloom.quantize(torch.empty(4, device="meta"), "bits=8")


def test_the_switches_are_separate():
    module = FakeQuantize("bits=8")
    module.disable_fake_quant()
    assert module(torch.tensor([0.25, 127.0])).tolist() == [0.25, 127]
    module.enable_fake_quant()
    module.disable_observer()
    assert module(torch.tensor([0.25, 254.0])).tolist() == [0, 127]
    module.enable_observer()
    assert module(torch.tensor([1.0, 254.0])).tolist() == [0, 254]


def test_no_parameters_yet():
    module = FakeQuantize("bits=8")
    module.disable_observer()
    with pytest.raises(RuntimeError, match="no parameters yet"):
        module(torch.ones(3))


def test_gradients_use_the_parameters_of_their_own_forward_pass():
    module = FakeQuantize("bits=8")
    module(torch.tensor([127.0]))
    module.disable_observer()
    x = torch.tensor([-200.0, 3.3, 200.0], requires_grad=True)
    y = module(x)
    module.enable_observer()
    module(torch.tensor([1000.0]))
    (2 * y).sum().backward()
    assert x.grad.tolist() == [0, 2, 0]


def test_a_learned_range():
    scheme = "bits=8,recipe=(dmin = x <= min ? g : 0; dmax = x >= max ? g : 0)"
    high = torch.tensor(1.0, requires_grad=True)
    fake_quant(torch.tensor([0.0, 2.0, 3.0]), scheme, min=-1, max=high).sum().backward()
    assert high.grad == 2


def test_without_an_observer_each_input_has_its_own_scale():
    module = FakeQuantize("bits=8", observer=None)
    module(torch.tensor([1000.0]))
    assert module(torch.tensor([1.25, 127.0])).tolist() == [1, 127]


def test_state_dict_restores_a_fresh_module(weights):
    def model():
        return torch.nn.Sequential(FakeQuantize("bits=4,block=channel", MovingRange, rate=0.5))

    x = torch.from_numpy(weights)
    trained, restored = model(), model()
    trained(x)
    trained[0].disable_observer()
    file = io.BytesIO()
    torch.save(trained.state_dict(), file)
    file.seek(0)
    restored.load_state_dict(torch.load(file, weights_only=True))
    assert torch.equal(restored(3 * x), trained(3 * x))
    restored.load_state_dict(model().state_dict())
    assert not restored[0].observer.has_params
