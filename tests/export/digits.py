"""Train the demo's classifier, and write it to client/examples/digits with ten pictures that it never saw.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak,
UCI Machine Learning Repository, CC BY 4.0): 1,797 pictures of 8x8.
"""

from pathlib import Path

import numpy as np
import torch
from cases import export_case
from lowering import lower
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

DEMO = Path(__file__).resolve().parents[2] / "client/examples/digits"
NAMES = "zero one two three four five six seven eight nine".split()
TRAINING = 1400  # the rest are held out


def train(pictures: torch.Tensor, digits: torch.Tensor) -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.3), nn.Linear(32 * 4 * 4, len(NAMES))),
    )
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(12):
        for batch in torch.randperm(len(digits)).split(50):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(pictures[batch]), digits[batch]).backward()
            optimiser.step()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    data = load_digits()
    pixels = np.rint(data.images * (255 / 16)).astype(np.uint8)
    pictures, digits = torch.tensor(pixels).unsqueeze(1) / 255, torch.tensor(data.target)
    model = train(pictures[:TRAINING], digits[:TRAINING])
    right = int((model(pictures[TRAINING:]).argmax(1) == digits[TRAINING:]).sum())
    print(f"{right} of {len(digits) - TRAINING} held-out pictures are read right")

    DEMO.mkdir(parents=True, exist_ok=True)
    (DEMO / "digits.pte").write_bytes(lower(model, (pictures[:1],), "portable").program.buffer)
    (DEMO / "labels.txt").write_text("\n".join(NAMES) + "\n")
    firsts = [TRAINING + list(data.target[TRAINING:]).index(digit) for digit in range(len(NAMES))]
    for digit, index in enumerate(firsts):
        Image.fromarray(pixels[index]).save(DEMO / f"{digit}.png")
    export_case("etctl/digits", model, (pictures[firsts[7]].unsqueeze(0).clone(),), flavour="xnnpack")


if __name__ == "__main__":
    main()
