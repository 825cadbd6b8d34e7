"""Real architectures, built by their own libraries with seeded synthetic weights. Nothing is downloaded."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

Tensors = tuple[Tensor, ...]
Sample = Callable[..., Tensors]


@dataclass
class Workload:
    module: nn.Module  # in eval mode and float32, with positional inputs
    sample: Sample  # from a batch size, and other dynamic sizes, to fresh random inputs
    input_names: list[str]
    output_names: list[str]
    dynamic_axes: dict[str, dict[int, str]]
    other_sizes: tuple[int, ...]  # for a second sample, which differs from sample(1) in every dynamic axis

    @torch.no_grad()
    def run(self, inputs: Tensors) -> Tensors:
        outputs = self.module(*inputs)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


class Adapter(nn.Module):
    """Gives a library's model positional inputs and plain tensor outputs."""

    def __init__(self, model: nn.Module, call: Callable[..., Tensors]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Tensor) -> Tensors:
        return self.call(self.model, *inputs)


def workload(module: nn.Module, sample: Sample, inputs: str, outputs: str, other: tuple[int, ...] = (3,)) -> Workload:
    """`inputs` and `outputs` list `name:axis0:axis1`, where an axis with a name is dynamic."""
    ins, outs = ([port.split(":") for port in ports.split()] for ports in (inputs, outputs))
    axes = {name: {i: axis for i, axis in enumerate(names) if axis} for name, *names in ins + outs if names}
    return Workload(module.eval(), sample, [port[0] for port in ins], [port[0] for port in outs], axes, other)


def images(batch: int, size: int) -> Tensors:
    """Noise in [0, 1] with structure at every scale; pooling would average white noise away."""
    sides = (2, 7, 28, size // 2)
    octaves = (functional.interpolate(torch.randn(batch, 3, side, side), size, mode="bilinear") for side in sides)
    return (torch.sigmoid(0.7 * sum(octaves)),)


@torch.no_grad()
def synthesize(module: nn.Module, sample: Sample | None = None, batch: int = 2) -> nn.Module:
    """Draws variance-preserving weights, and calibrates BatchNorm on `sample`."""
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    for name, layer in module.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and ".dfl." not in name:  # DFL holds 0..15, not weights
            layer.weight.normal_(0, layer.weight[0].numel() ** -0.5)
        elif "Norm" in type(layer).__name__ and isinstance(getattr(layer, "weight", None), Tensor):
            layer.weight.uniform_(*((0.3, 0.7) if layer in norms else (0.7, 1.3)))
        if isinstance(getattr(layer, "bias", None), nn.Parameter):
            # A positive BatchNorm shift keeps a deep random network from amplifying rounding errors.
            layer.bias.add_(torch.randn_like(layer.bias) * 0.1 + (0.5 if layer in norms else 0))
    module.eval()
    if sample:
        for layer in norms:
            layer.reset_running_stats()
            layer.train().momentum = None
        for _ in range(2):
            module(*sample(batch))
    return module.eval().requires_grad_(False)


def classifier(architecture: str) -> Workload:
    import torchvision

    sample = partial(images, size=224)
    model = synthesize(torchvision.models.get_model(architecture), sample, batch=8)
    return workload(model, sample, "images:batch", "logits:batch")


def vit_b16() -> Workload:
    import timm

    model = synthesize(timm.create_model("vit_base_patch16_224"))
    return workload(model, partial(images, size=224), "images:batch", "logits:batch")


def bert_base() -> Workload:
    from transformers import BertConfig, BertModel

    def sample(batch: int, tokens: int = 128) -> Tensors:
        position, length = torch.arange(tokens), torch.randint(tokens // 2, tokens, (batch, 1))
        return torch.randint(30522, (batch, tokens)), (position < length).long(), (position > length // 2).long()

    def call(model: nn.Module, ids: Tensor, mask: Tensor, types: Tensor) -> Tensors:
        out = model(input_ids=ids, attention_mask=mask, token_type_ids=types)
        return out.last_hidden_state, out.pooler_output

    model = synthesize(BertModel(BertConfig()))
    for name, weight in model.encoder.named_parameters():
        if name.endswith("output.dense.weight"):
            weight.mul_(0.3)  # or twelve post-norm layers make all tokens alike
    inputs = "input_ids:batch:sequence attention_mask:batch:sequence token_type_ids:batch:sequence"
    outputs = "last_hidden_state:batch:sequence pooler_output:batch"
    return workload(Adapter(model, call), sample, inputs, outputs, other=(3, 37))


def yolo(config: str) -> Workload:
    os.environ.setdefault("YOLO_OFFLINE", "true")
    from ultralytics.nn.modules import C2f
    from ultralytics.nn.tasks import DetectionModel

    model, sample = DetectionModel(config, verbose=False), partial(images, size=640)
    head = model.model[-1]
    head.export, head.dynamic, head.format = True, True, "onnx"
    synthesize(model, sample).fuse(verbose=False)
    for branch in (*head.cv2, *head.cv3):
        branch[-1].weight.mul_(4)  # spreads box sizes and scores, so that some scores pass a threshold
    for branch in head.cv3:
        branch[-1].bias.normal_(-6, 0.5)
    for layer in model.modules():
        if isinstance(layer, C2f):
            layer.forward = layer.forward_split  # as Ultralytics' exporter does
    return workload(model, sample, "images:batch", "output0:batch")


class QuantizedConv(nn.Module):
    """As quantization-aware training leaves a layer: int8 input and filters, here ranged by the first input."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv, self.input_scale = conv, 0.0
        self.filter_scales = conv.weight.abs().amax((1, 2, 3)) / 127

    def forward(self, x: Tensor) -> Tensor:
        self.input_scale = self.input_scale or x.abs().max().item() / 127
        x = torch.fake_quantize_per_tensor_affine(x, self.input_scale, 0, -128, 127)
        zeros = torch.zeros(len(self.filter_scales), dtype=torch.int32)
        weight = torch.fake_quantize_per_channel_affine(self.conv.weight, self.filter_scales, zeros, 0, -128, 127)
        return self.conv._conv_forward(x, weight, self.conv.bias)


def yolov5s_qat() -> Workload:
    """yolov5s with every convolution quantized, but for the fixed one that decodes boxes."""
    detector = yolo("yolov5s.yaml")
    for name, layer in list(detector.module.named_modules()):
        if isinstance(layer, nn.Conv2d) and ".dfl." not in name:
            detector.module.set_submodule(name, QuantizedConv(layer.requires_grad_(False)))
    detector.run(detector.sample(2))
    return detector


def dfine() -> Workload:
    """D-FINE-S. It also outputs the scores and indices of its query selection: see `decode_queries`."""
    from transformers import DFineConfig, DFineForObjectDetection, HGNetV2Config
    from transformers.models.d_fine import modeling_d_fine

    modeling_d_fine.len = lambda x: x.shape[0] if isinstance(x, Tensor) else len(x)  # len() would freeze the batch
    modeling_d_fine.torch_compilable_check = lambda *_, **__: None  # an assertion with no ONNX translation
    backbone = HGNetV2Config(
        stem_channels=[3, 16, 16],
        stage_in_channels=[16, 64, 256, 512],
        stage_mid_channels=[16, 32, 64, 128],
        stage_out_channels=[64, 256, 512, 1024],
        hidden_sizes=[64, 256, 512, 1024],
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[3, 3, 3, 3],
        use_learnable_affine_block=True,
        out_indices=[2, 3, 4],
    )
    config = DFineConfig(
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        encoder_in_channels=[256, 512, 1024],
        hidden_expansion=0.5,
        depth_mult=0.34,
        decoder_layers=3,
        decoder_n_points=[3, 6, 3],
        num_labels=80,
    )

    def call(model: nn.Module, pixels: Tensor) -> Tensors:
        out = model(pixel_values=pixels)
        scores = out.enc_outputs_class.max(-1).values
        return out.logits, out.pred_boxes, scores, torch.topk(scores, config.num_queries, dim=1).indices

    model, sample = DFineForObjectDetection(config), partial(images, size=640)
    module = synthesize(Adapter(model, call), sample)
    model.model.enc_output[0].bias.zero_()  # or the masked border anchors tie for all 300 queries
    return workload(module, sample, "images:batch", "logits:batch boxes:batch topk_scores:batch topk_indices:batch")


def dfine_outliers() -> Workload:
    """Inputs of LayerNorm reach thousands, as in trained detectors, so their squares overflow float16."""
    detector = dfine()
    for name, layer in detector.module.named_modules():
        if isinstance(layer, nn.Linear) and name.endswith(("enc_output.0", "fc2", "mlp.layers.1")):
            layer.weight.mul_(500)
    return detector


def decode_queries(detector: Workload, pixels: Tensor, chosen: Tensor, anchor_count: int) -> Tensors:
    """D-FINE's logits and boxes, had it selected the queries `chosen` in that order."""
    order = torch.arange(chosen.shape[1], 0, -1.0).expand_as(chosen)
    rank = torch.zeros(len(chosen), anchor_count).scatter(1, chosen, order)
    head = detector.module.model.model.enc_score_head
    with head.register_forward_hook(lambda _layer, _inputs, scores: rank[..., None].expand_as(scores)):
        return tuple(detector.run((pixels,))[:2])


def flux(heads: int, double_blocks: int, single_blocks: int, image_tokens: int) -> Workload:
    from diffusers import FluxTransformer2DModel

    inputs = (
        "hidden_states:batch:image_tokens encoder_hidden_states:batch pooled_projections:batch timestep:batch "
        "img_ids:image_tokens txt_ids guidance:batch"
    )
    names = [port.split(":")[0] for port in inputs.split()]

    def sample(batch: int, tokens: int = image_tokens) -> Tensors:
        index, side = torch.arange(tokens), round(tokens**0.5)
        img_ids = torch.stack([index * 0, index // side, index % side], 1).float()
        states = torch.randn(batch, tokens, 64), torch.randn(batch, 512, 4096), torch.randn(batch, 768)
        return *states, torch.rand(batch), img_ids, torch.zeros(512, 3), 1 + 4 * torch.rand(batch)

    def call(model: nn.Module, *values: Tensor) -> Tensors:
        return tuple(model(**dict(zip(names, values, strict=True)), return_dict=False))

    model = FluxTransformer2DModel(
        num_layers=double_blocks, num_single_layers=single_blocks, num_attention_heads=heads, guidance_embeds=True
    )
    return workload(Adapter(synthesize(model), call), sample, inputs, "latent:batch:image_tokens", other=(3, 37))


def clip_text() -> Workload:
    """The text encoder of CLIP ViT-L/14, as in FLUX. It pools at the end-of-text token, which has the highest id."""
    from transformers import CLIPTextConfig, CLIPTextModel

    config = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12, eos_token_id=2)

    def sample(batch: int, tokens: int = 77) -> Tensors:
        last, length = config.vocab_size - 1, torch.randint(tokens // 2, tokens, (batch, 1))
        return (torch.randint(last, (batch, tokens)).masked_fill(torch.arange(tokens) >= length, last),)

    def call(model: nn.Module, ids: Tensor) -> Tensors:
        out = model(input_ids=ids)
        return out.last_hidden_state, out.pooler_output

    module = Adapter(synthesize(CLIPTextModel(config)), call)
    outputs = "last_hidden_state:batch:sequence pooler_output:batch"
    return workload(module, sample, "input_ids:batch:sequence", outputs, other=(3, 37))


def vae_decoder() -> Workload:
    """FLUX's decoder, with GroupNorm and one attention head of size 512. The image is 8 times the latent's size."""
    from diffusers.models.autoencoders.vae import Decoder

    def sample(batch: int, height: int = 16, width: int = 12) -> Tensors:
        return (torch.randn(batch, 16, height, width),)

    def call(model: nn.Module, latent: Tensor) -> Tensors:
        return (model(latent),)

    model = Decoder(in_channels=16, up_block_types=("UpDecoderBlock2D",) * 4, block_out_channels=(128, 256, 512, 512))
    module = Adapter(synthesize(model), call)
    return workload(module, sample, "latent:batch::height:width", "image:batch::rows:columns", other=(3, 5, 9))


MAKERS: dict[str, Callable[[], Workload]] = {
    "resnet50": partial(classifier, "resnet50"),
    "mobilenet_v3": partial(classifier, "mobilenet_v3_large"),
    "yolo11n": partial(yolo, "yolo11n.yaml"),
    "yolov5s": partial(yolo, "yolov5s.yaml"),
    "yolov5s_qat": yolov5s_qat,
    "bert_base": bert_base,
    "vit_b16": vit_b16,
    "dfine": dfine,
    "dfine_outliers": dfine_outliers,
    "flux_tiny": partial(flux, heads=2, double_blocks=2, single_blocks=2, image_tokens=256),
    "flux_block": partial(flux, heads=24, double_blocks=1, single_blocks=2, image_tokens=16),
    "clip_text": clip_text,
    "vae_decoder": vae_decoder,
}


def make_workload(name: str) -> Workload:
    """The same weights on every call."""
    torch.manual_seed(0)
    return MAKERS[name]()
