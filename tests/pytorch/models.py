"""Torch models for the tests. tests/conformance has the same ones in Rust."""

import os

import pytest
import torch
from torch import nn
from torch.nn import functional

WIDTH = 8


def randomised(model, seed=0):
    """No scale stays one and no bias zero, so that a tensor in the wrong place shows."""
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            values = torch.rand(tensor.shape, generator=generator)
            tensor.copy_(values + 0.5 if name.endswith("running_var") else values - 0.5)
    return model.eval()


def assert_same_state(actual, expected):
    """Bit for bit, except for the counters that Burn does not keep."""
    actual, expected = (
        {name: tensor for name, tensor in state.items() if "num_batches" not in name}
        for state in (actual, expected)
    )
    assert sorted(actual) == sorted(expected)
    for name, tensor in expected.items():
        assert actual[name].dtype == tensor.dtype, name
        assert torch.equal(actual[name], tensor), name


def from_hub(name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(name, "config.json")
        return os.path.dirname(hub.hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # each transport has errors of its own
        pytest.skip(f"cannot download {name} from Hugging Face: {type(error).__name__}")


class Conv1D(nn.Module):
    """A Linear that is stored as [in, out], as in GPT-2."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.nf = outputs
        self.weight = nn.Parameter(torch.zeros(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU())
        self.dropout = nn.Dropout()
        self.lstm = nn.LSTM(4, 4, batch_first=True)
        self.norm = nn.LayerNorm(4)
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4, bias=False)])

    def forward(self, x):
        x = self.norm(self.lstm(self.dropout(self.front(x).transpose(1, 2)))[0])
        return self.layers[1](self.layers[0](x))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        first = {"batch_first": True}
        self.table = nn.Embedding(WIDTH, WIDTH)
        self.square = nn.Linear(WIDTH, WIDTH, bias=False)
        self.norm = nn.BatchNorm1d(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 2, **first)
        encoder = nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, activation="gelu", **first)
        self.encoder = nn.TransformerEncoder(encoder, 2)
        decoder = nn.TransformerDecoderLayer(WIDTH, 2, 12, activation="gelu", **first)
        self.decoder = nn.TransformerDecoder(decoder, 1)
        self.lstm = nn.LSTM(WIDTH, WIDTH, **first)
        self.stack = nn.LSTM(WIDTH, WIDTH // 2, 2, bidirectional=True, **first)
        self.gru = nn.GRU(WIDTH, WIDTH, **first)
        self.both = nn.GRU(WIDTH, WIDTH // 2, bidirectional=True, **first)
        self.steps = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.RMSNorm(WIDTH, 1e-5), nn.PReLU())
        pairs = ((nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(3))
        self.mlp = nn.Sequential(*(layer for pair in pairs for layer in pair))

    def forward(self, tokens):
        x = self.table(tokens)
        square, steps = self.square(x), self.steps(x)
        return torch.cat(
            [
                self.norm(square.transpose(1, 2)).transpose(1, 2),
                self.attention(x, square, steps)[0],
                self.encoder(x),
                self.decoder(x, square),
                *(layer(x)[0] for layer in (self.lstm, self.stack, self.gru, self.both)),
                steps,
                self.mlp(x),
            ]
        )


class NormFirst(nn.Module):
    """Two stacks that normalise first, one that does not, and a Linear for the column layout."""

    def __init__(self):
        super().__init__()
        sizes, settings = (WIDTH, 2, 12), {"activation": "gelu", "batch_first": True}
        encoder = nn.TransformerEncoderLayer(*sizes, norm_first=True, **settings)
        self.encoder = nn.TransformerEncoder(encoder, 2, enable_nested_tensor=False)
        decoder = nn.TransformerDecoderLayer(*sizes, norm_first=True, **settings)
        self.decoder = nn.TransformerDecoder(decoder, 2)
        self.after = nn.TransformerEncoder(nn.TransformerEncoderLayer(*sizes, **settings), 1)
        self.columns = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return torch.cat([self.encoder(x), self.decoder(x, -x), self.after(x), self.columns(x)])


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = (
            nn.ModuleDict({"conv": nn.Conv2d(inputs, 64, 3), "norm": nn.BatchNorm2d(64)})
            for inputs in (1, 64)
        )
        self.fc1, self.fc2, self.fc3 = nn.Linear(1600, 128), nn.Linear(128, 128), nn.Linear(128, 10)

    def forward(self, x):
        for stage in (self.conv1, self.conv2):
            x = functional.max_pool2d(stage.norm(stage.conv(x)).relu(), 2)
        return self.fc3(functional.gelu(self.fc2(functional.gelu(self.fc1(x.flatten(1))))))


def _convolution(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv1 = _convolution(inputs, outputs, 3, outputs // inputs)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = _convolution(outputs, outputs, 3, 1)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = (_convolution(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs))
        self.downsample = nn.Sequential(*(shortcut if inputs != outputs else ()))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = _convolution(3, 64, 7, 2), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Residual(inputs, outputs), Residual(outputs, outputs))
            for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))
