"""Train the example model, a small convolutional network that reads handwritten digits of 8x8 pixels.

    pip install torch scikit-learn onnx pillow
    python examples/digits/train.py

It writes digits.onnx, labels.txt and seven.png beside this file. The picture is of a digit kept out of training.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998),
from the UCI Machine Learning Repository, under the CC BY 4.0 licence.
"""

from pathlib import Path

import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
HELD_OUT = 360
EPOCHS = 20
BATCH = 64


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    model = nn.Sequential(block(1, 16), block(16, 32), nn.MaxPool2d(2), block(32, 32), nn.Flatten(), nn.Linear(512, 10))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)  # ink is 1, paper is 0
    labels = torch.tensor(digits.target)
    model = train(images[:-HELD_OUT], labels[:-HELD_OUT])
    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    print(f"{(model(images).argmax(1) == labels).sum()} of {HELD_OUT} held-out digits are read correctly")

    torch.onnx.export(
        model,
        (images[:1],),
        FOLDER / "digits.onnx",
        input_names=["image"],
        output_names=["scores"],
        dynamic_axes={"image": {0: "batch"}, "scores": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    (FOLDER / "labels.txt").write_text("\n".join(NAMES) + "\n")
    seven = (images[labels == 7][0, 0] * 255).round().byte().numpy()
    Image.fromarray(seven).resize((64, 64), Image.Resampling.NEAREST).save(FOLDER / "seven.png")


if __name__ == "__main__":
    main()
