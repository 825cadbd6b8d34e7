"""Trained models from Hugging Face, each exported into a folder as model.onnx."""

import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from skimage import data
from torch import Tensor, nn

from export import export_legacy
from workloads import Adapter, Sample, Tensors, images, workload


def _export(folder: Path, module: nn.Module, sample: Sample, inputs: str, outputs: str) -> None:
    export_legacy(workload(module.requires_grad_(False), sample, inputs, outputs), folder / "model.onnx", opset=17)


def _save_cat(folder: Path) -> None:
    Image.fromarray(data.chelsea()).save(folder / "cat.jpg", quality=95)


def _export_classifier(folder: Path, module: nn.Module, labels: list[str]) -> None:
    _export(folder, module, lambda batch: images(batch, 224), "image:batch", "logits:batch")
    _save_cat(folder)
    (folder / "labels.txt").write_text("\n".join(labels) + "\n")


def resnet50(name: str, folder: Path) -> None:
    model = transformers.ResNetForImageClassification.from_pretrained(name)
    labels = [model.config.id2label[index] for index in range(1000)]
    _export_classifier(folder, Adapter(model, lambda inner, image: (inner(image).logits,)), labels)


def resnet18(name: str, folder: Path) -> None:
    import timm

    labels = [timm.data.ImageNetInfo().index_to_description(index) for index in range(1000)]
    _export_classifier(folder, timm.create_model(f"hf_hub:{name}", pretrained=True), labels)


def minilm(name: str, folder: Path) -> None:
    """The file as it is published."""
    shutil.copy(hf_hub_download(name, "onnx/model.onnx"), folder / "model.onnx")
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)


def detr(name: str, folder: Path) -> None:
    def call(model: nn.Module, image: Tensor) -> Tensors:
        out = model(pixel_values=image)
        return out.logits, out.pred_boxes

    model = transformers.DetrForObjectDetection.from_pretrained(name)
    inputs, outputs = "image:batch::height:width", "logits:batch boxes:batch"
    _export(folder, Adapter(model, call), lambda batch: (torch.randn(batch, 3, 320, 480),), inputs, outputs)
    _save_cat(folder)
    (folder / "labels.txt").write_text("".join(f"{model.config.id2label[index]}\n" for index in range(91)))


def gpt2(name: str, folder: Path) -> None:
    """Takes the keys and values of earlier tokens as past_K, and gives them back, grown, as present_K."""
    model = transformers.GPT2LMHeadModel.from_pretrained(name, attn_implementation="eager")
    count, heads = 2 * model.config.n_layer, model.config.n_head

    def sample(batch: int) -> Tensors:
        past = (torch.randn(batch, heads, 4, model.config.n_embd // heads) for _ in range(count))
        return torch.randint(1000, (batch, 3)), torch.ones(batch, 7, dtype=torch.int64), *past

    def call(inner: nn.Module, ids: Tensor, mask: Tensor, *past: Tensor) -> Tensors:
        cache: Any = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = inner(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    inputs = "input_ids:batch:new attention_mask:batch:all " + " ".join(f"past_{k}:batch::old" for k in range(count))
    outputs = "logits:batch:new " + " ".join(f"present_{k}:batch::all" for k in range(count))
    _export(folder, Adapter(model, call), sample, inputs, outputs)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)


def flan_t5(name: str, folder: Path) -> None:
    def sample(batch: int) -> Tensors:
        return torch.randint(1000, (batch, 9)), torch.ones(batch, 9, dtype=torch.int64), torch.randint(1000, (batch, 5))

    def call(model: nn.Module, ids: Tensor, mask: Tensor, answer: Tensor) -> Tensors:
        return (model(input_ids=ids, attention_mask=mask, decoder_input_ids=answer, use_cache=False).logits,)

    model = transformers.T5ForConditionalGeneration.from_pretrained(name)
    inputs = "input_ids:batch:question attention_mask:batch:question decoder_input_ids:batch:answer"
    _export(folder, Adapter(model, call), sample, inputs, "logits:batch:answer")
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)


def flan_t5_encoder(name: str, folder: Path) -> None:
    def sample(batch: int) -> Tensors:
        return torch.randint(1000, (batch, 9)), torch.ones(batch, 9, dtype=torch.int64)

    def call(model: nn.Module, ids: Tensor, mask: Tensor) -> Tensors:
        return (model(input_ids=ids, attention_mask=mask).last_hidden_state,)

    model = Adapter(transformers.T5EncoderModel.from_pretrained(name), call)
    _export(folder, model, sample, "input_ids:batch:tokens attention_mask:batch:tokens", "hidden:batch:tokens")
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
