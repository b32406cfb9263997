"""`trace` saves what a torch module and each of its layers give."""

import copy

import numpy as np
import pytest

import burnstore

torch = pytest.importorskip("torch")
nn = torch.nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.late, self.early = nn.Sequential(nn.Linear(4, 4), nn.Dropout()), nn.Linear(4, 4)
        self.act, self.gru = nn.ReLU(inplace=True), nn.GRU(4, 4)

    def forward(self, x, shift):
        x = self.act(self.late(self.act(self.early(x.add_(shift)))))
        return {"states": self.gru(x)[0], "nothing": None}


@pytest.mark.parametrize("ending", ["safetensors", "bpk"])
def test_it_saves_copies_in_call_order_and_leaves_the_module_as_it_was(tmp_path, ending):
    net, x, path = Net(), torch.randn(3, 4), tmp_path / f"trace.{ending}"
    net.gru.eval()
    burnstore.trace(net, {"x": x.clone(), "shift": torch.ones(4)}, path)
    assert net.late[1].training and not net.gru.training and not net.act._forward_hooks
    order = "input input:shift early act late.0 late.1 late act#2 gru gru:1 output"
    assert [each.name for each in burnstore.diff(path, path).tensors] == order.split()
    saved = burnstore.load(path)
    assert np.array_equal(saved["input"], x) and np.array_equal(saved["late.1"], saved["late.0"])
    assert np.array_equal(saved["early"], net.early(x + 1).detach())
    assert np.array_equal(saved["output"], net.eval()(x, 1)["states"].detach())


def test_a_layer_keeps_the_name_output(tmp_path):
    net = nn.Sequential()
    net.output, net.act = nn.Linear(2, 2), nn.Tanh()
    burnstore.trace(net, torch.ones(2), tmp_path / "trace.safetensors")
    saved = burnstore.load(tmp_path / "trace.safetensors")
    assert np.allclose(np.tanh(saved["output"]), saved["output@model"])


def test_exact_arithmetic_agrees_and_another_epsilon_does_not(tmp_path):
    torch.manual_seed(0)
    layers = (nn.TransformerEncoderLayer(64, 4, 128, layer_norm_eps=1e-12) for _ in range(8))
    net, x = nn.Sequential(*layers), torch.randn(16, 2, 64)
    burnstore.trace(net, x, first := tmp_path / "trace.safetensors")
    burnstore.trace(exact := copy.deepcopy(net).double(), x.double(), other := tmp_path / "b.bpk")
    assert burnstore.diff(first, other).same
    exact[5].norm2.eps = 1e-5
    burnstore.trace(exact, x.double(), other, overwrite=True)
    assert burnstore.diff(first, other).first == "5.norm2"
