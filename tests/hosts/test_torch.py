"""torch.compile(backend="kiln") against eager PyTorch. Every test says what must run in engines."""

import copy
import gc
import weakref

import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional as F

import tensorkiln.torch


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        yield


class Compiled:
    def __init__(self, model, dynamic=None, **options):
        self.model, self.placements = model, []
        options = {"fallback": False, "optimization_level": 0, "report": self.placements.append, **options}
        self.call = torch.compile(model, backend="kiln", fullgraph=True, dynamic=dynamic, options=options)

    @property
    def engine_counts(self):
        return [len(placement.engines) for placement in self.placements]

    def check(self, *inputs, tolerance=1e-4):
        results = self.call(*inputs)
        torch.testing.assert_close(results, self.model(*inputs), rtol=tolerance, atol=tolerance, equal_nan=True)
        device = next(x.device.type for x in inputs if isinstance(x, torch.Tensor))
        assert {engine.target for placement in self.placements for engine in placement.engines} == {device}
        return results


def small(target="cpu"):
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).to(target).eval()


def test_resnet50(target):
    compiled = Compiled(torchvision.models.resnet50().to(target, memory_format=torch.channels_last).eval())
    compiled.check(torch.rand(1, 3, 224, 224).to(target, memory_format=torch.channels_last), tolerance=1e-3)
    assert compiled.engine_counts == [1]


def test_bert_base_at_any_size(target):
    compiled = Compiled(transformers.BertModel(transformers.BertConfig()).to(target).eval(), dynamic=True)
    for batch, tokens in [(2, 16), (3, 37)]:
        ids = torch.randint(30522, (batch, tokens), device=target)
        compiled.check(ids, (torch.arange(tokens, device=target) < tokens - 3).long().repeat(batch, 1))
    assert compiled.engine_counts == [1]


# Functions of two tensors of shape [batch, 4, 6, 6].
FAMILIES = {
    "unary": lambda x, y: [
        f(x)
        for f in (
            *(torch.abs, torch.cos, torch.erf, torch.exp, torch.log, torch.rsqrt, torch.round, torch.sign, torch.tanh),
            *(F.gelu, F.silu, F.mish, F.hardswish, F.hardsigmoid, F.relu6, F.leaky_relu, F.elu, torch.isnan),
        )
    ],
    "binary": lambda x, y: (
        *(x.add(y, alpha=2), 1 - x, x / y, x.pow(2), 2**x, x.maximum(y), x.clamp(min=y), x.clamp(-1, 0.5), x.fmod(0.3)),
        *((x > y) & (x != 0), ~(x <= 0.5), torch.where(x > 0, x, 2), x.masked_fill(y > 0, -torch.inf), x.half() * 2),
    ),
    "integers": lambda x, y: (
        *((n := (x * 9).long()) // 4, n % 4, n / 4, n.div(4, rounding_mode="trunc"), n & 5, n.int() + y, n > 0.5),
        *(n.sum(), (n > 0).sum(1), (n > 3).any(2), (n > -9).all(), n.cumsum(1), n * x.shape[0]),
    ),
    "reductions": lambda x, y: (
        *(x.mean(), x.mean((1, 3), keepdim=True), x.amax(2), x.max(), *x.min(1), x.argmax(), x.argmin(-1), x.prod(1)),
        *(x.softmax(1), x.log_softmax(-1), x.var(1), x.std((2, 3), correction=0), F.normalize(x), x.norm(1, 2)),
    ),
    "movement": lambda x, y: [
        z + 1
        for z in (
            *(
                x.flatten(0, 1),
                x.permute(3, 0, -2, 1),
                x[:, 1:, ::2],
                x[-1],
                *x.chunk(2, 1),
                torch.cat([x, y]),
                x.tril(),
            ),
            *(
                torch.stack([x, y], -1),
                x.flip(1, 2),
                F.pad(x, (1, 2, 0, -1), value=3),
                x.repeat(2, 1, 1, 1, 2),
                x.roll(1, 2),
            ),
            *(x[:, :1].expand(-1, 3, -1, -1), F.pixel_shuffle(x, 2), torch.ones_like(x), x[: x.shape[0] // 2 + 1]),
        )
    ],
    "indexing": lambda x, y: (
        *(x[:, (i := y[0, 0].argmax(0) % 4)], x[:, i, i[:, None]], x[:, i, :, i], x.index_select(2, i)),
        *(
            x.gather(3, y.argmax(3, True)),
            F.embedding(i, x[0, 0]),
            torch.arange(1, x.shape[0] + 3, 2, device=x.device) + torch.arange(1, 3, 0.5, device=x.device)[:, None],
        ),
    ),
    "windows": lambda x, y: (
        *(
            F.conv2d(x, y[0].view(8, 2, 3, 3), None, 2, 1, 1, 2),
            F.conv_transpose2d(x, y[0].view(4, 4, 3, 3), None, 2, 1, 1),
        ),
        *(F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 3, 1, 1, False, False), F.adaptive_avg_pool2d(x, 2)),
        *(
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (9, 7), mode="bilinear"),
            F.pad(x, (1, 2, 2, 1), "reflect"),
        ),
    ),
    "layers": lambda x, y: (
        *(x @ y, F.linear(x, y[0, 0], y[0, 0, 0]), torch.einsum("bcij,bckj->bik", x, y), F.layer_norm(x, (6, 6))),
        *(F.group_norm(x, 2), F.rms_norm(x, (6,)), torch.addmm(x[0, 0], y[0, 0], y[0, 1], beta=2, alpha=3)),
    ),
    "attention": lambda x, y: (
        *(
            (attend := F.scaled_dot_product_attention)(x, y, y, is_causal=True),
            attend(x[0], y[0], x[0], y[0, 0], scale=2),
        ),
        *(
            attend(x, y[:, :2], x[:, :2], enable_gqa=True),
            attend(x, y[:, :2], x[:, 2:], y, enable_gqa=True),
            attend(x, y, x, y > 1),
        ),  # Some rows are masked whole.
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_operators(family, target):
    compiled = Compiled(FAMILIES[family])
    for batch in (3, 5):
        inputs = torch.randn(2, batch, 4, 6, 6, device=target)
        inputs = [x.clone() for x in inputs]
        for x in inputs:
            torch._dynamo.maybe_mark_dynamic(x, 0)
        compiled.check(*inputs)
    assert compiled.engine_counts == [1]


def test_pytorch_runs_what_is_left(target):
    def function(x):
        return torch.fft.rfft(x.exp().t()).abs().sort().values.view(-1).sin() + x.sum()

    compiled = Compiled(function, fallback=True)
    compiled.check(torch.randn(4, 6, device=target))
    assert compiled.engine_counts == [2]
    assert compiled.placements[0].left_out["sort"] == "aten.sort.default has no translation"
    with pytest.raises(tensorkiln.Error, match=r"sort: aten.sort.default has no translation"):
        Compiled(function).call(torch.randn(4, 6))


def test_sizes_that_depend_on_the_data_are_left():
    compiled = Compiled(lambda x: x.exp()[x > 0].sin().sum() * x, fallback=True)
    compiled.check(torch.randn(9))
    assert compiled.engine_counts == [2] and "sin" in compiled.placements[0].left_out


def test_deny_and_min_size():
    compiled = Compiled(lambda x: x.sin().cos().exp().abs(), fallback=True, deny=["ex*"], min_size=2)
    compiled.check(torch.randn(3))
    assert compiled.placements[0].left_out == {"exp": "it is denied", "abs_1": "its region has fewer than 2 nodes"}


def test_dynamic_sizes_share_a_graph_however_large(target):
    compiled = Compiled(nn.Linear(8, 4, device=target))
    for batch in (2, 3, 5, 200, 4):
        compiled.check(torch.randn(batch, 8, device=target))
    assert compiled.engine_counts == [1, 1]


def test_dynamic_sizes_that_not_every_value_fits(target):
    layers = nn.Conv2d(3, 4, 5), nn.InstanceNorm2d(4), nn.MaxPool2d(2), nn.Flatten(2), nn.Conv1d(4, 4, 3), nn.GLU(1)
    compiled = Compiled(nn.Sequential(*layers).to(target).eval())
    for shape in [(2, 3, 12, 14), (3, 3, 18, 14)]:
        x = torch.randn(shape, device=target)
        torch._dynamo.maybe_mark_dynamic(x, [0, 2])
        compiled.check(x)
    assert compiled.engine_counts == [1]


def test_assignment_to_slices(target):
    def shifted(x):
        y = torch.zeros_like(x)
        y[:, 1::2] = x[:, :-1:2]
        y[-1] += 1
        return y

    compiled = Compiled(shifted, dynamic=True)
    for shape in [(3, 6), (4, 10)]:
        compiled.check(torch.randn(shape, device=target))
    assert compiled.engine_counts == [1]


def test_an_integer_argument(target):
    compiled = Compiled(lambda x, n: (x[:n] * n).exp(), dynamic=True)
    for n in (2, 3, 40):
        compiled.check(torch.rand(50, device=target) / 9, n)
    assert compiled.engine_counts == [1]


def test_tensors_are_used_in_place_in_any_dense_order(target, monkeypatch):
    addresses = []
    for name, place in [("context_set_input", 5), ("context_set_output", 2)]:
        real = getattr(tensorkiln._native, name)
        monkeypatch.setattr(tensorkiln._native, name, lambda *a, f=real, p=place: (addresses.append(a[p]), f(*a)))
    compiled = Compiled(small(target).to(memory_format=torch.channels_last))
    x = torch.randn(2, 3, 8, 8, device=target).contiguous(memory_format=torch.channels_last)
    y = compiled.check(x)
    assert addresses[-2:] == [x.data_ptr(), y.data_ptr()] and y.is_contiguous(memory_format=torch.channels_last)
    assert compiled.check(torch.randn(2, 3, 8, 16, device=target)[..., ::2]).data_ptr() != y.data_ptr()


def test_mutation_and_aliasing():
    def function(x, y):
        x.mul_(2)
        z = x + y
        return z, z.t()[1:], y[0]

    compiled, x, y = Compiled(function), torch.ones(2, 3), torch.randn(2, 3)
    z, view, row = compiled.call(x, y)
    assert compiled.engine_counts == [1] and (x == 2).all() and torch.equal(z, y + 2) and torch.equal(view, z.t()[1:])
    assert view.data_ptr() == z[0, 1:].data_ptr() and row.data_ptr() == y.data_ptr()


def test_weights_are_frozen_until_they_change(target):
    compiled, x = Compiled(small(target)), torch.randn(2, 3, 8, 8, device=target)
    convolution = compiled.model[0]
    changes = [
        lambda: None,
        lambda: convolution.weight.mul_(2),
        lambda: compiled.model.load_state_dict(small().state_dict()),
        lambda: setattr(convolution, "bias", nn.Parameter(convolution.bias + 1)),
        lambda: setattr(convolution.bias, "data", convolution.bias + 1),
    ]
    for count, change in enumerate(changes, 1):
        change()
        compiled.check(x)
        compiled.check(x)
        assert compiled.engine_counts == [1] * count
    assert all(len(placement.engines[0].inputs) == 1 for placement in compiled.placements)


def test_a_buffer_that_changes_becomes_an_input():
    compiled = Compiled(small())
    for _ in range(4):
        compiled.check(torch.randn(2, 3, 8, 8))
        compiled.model[1].running_mean += 1
    assert [len(placement.engines[0].inputs) for placement in compiled.placements] == [1, 2]


def test_modules_of_one_class_keep_their_own_engines_while_they_live():
    compiled, models, x = Compiled(lambda x, model: model(x)), [small(), small()], torch.randn(2, 3, 8, 8)
    for index in (0, 1, 0, 1):
        compiled.check(x, models[index])
    assert compiled.engine_counts == [1, 1]
    engine = weakref.ref(compiled.placements.pop().engines[0])
    del models[1]
    gc.collect()
    gc.collect()
    assert engine() is None


def test_inference_mode_and_pytorchs_own_freezing():
    with torch.inference_mode():
        Compiled(small()).check(torch.randn(2, 3, 8, 8))
    with torch._dynamo.config.patch(prepare_freezing=True):
        compiled = Compiled(small())
        compiled.check(torch.randn(2, 3, 8, 8))
    assert len(compiled.placements[0].engines[0].inputs) == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bits(dtype, target):
    model, x = nn.Sequential(small(target), nn.Linear(6, 5, device=target)), torch.randn(2, 3, 8, 8, device=target)
    assert Compiled(copy.deepcopy(model).to(dtype)).check(x.to(dtype), tolerance=3e-2).dtype == dtype
    with torch.autocast(target, dtype):
        assert Compiled(model).check(x, tolerance=3e-2).dtype == dtype
    Compiled(lambda x: x * 1e5).check(x.to(dtype) / 100, tolerance=1e-2)


def test_precision_and_the_engine_cache(tmp_path, target):
    model, said = small(target), []
    for _ in range(2):
        torch.compiler.reset()
        compiled = Compiled(model, precision="fp16", engine_cache=tmp_path, log=lambda _, text: said.append(text))
        compiled.check(torch.randn(2, 3, 8, 8, device=target), tolerance=1e-2)
    assert [text.split()[0] for text in said if "the cache" in text] == ["added", "found"]
    assert "fp16" in compiled.placements[0].engines[0].describe()


def test_gradients_and_mistakes():
    model, x = small(), torch.randn(2, 3, 8, 8)
    with torch.enable_grad():
        with pytest.raises(Exception, match=r"under torch.no_grad\(\)"):
            Compiled(model).call(x)
        with pytest.warns(UserWarning, match="computes no gradients"):
            Compiled(model, fallback=True).call(x).sum().backward()
    assert model[0].weight.grad is not None
    with pytest.raises(Exception, match="no option 'precison'; use one of"):
        Compiled(model, precison="fp16").call(x)


@pytest.mark.gpu
def test_streams_and_capture():
    compiled, x = Compiled(small("cuda")), torch.randn(2, 3, 8, 8, device="cuda")
    compiled.check(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        compiled.check(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = compiled.call(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, compiled.model(x), rtol=1e-4, atol=1e-4)
