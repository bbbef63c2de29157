"""Export pretrained ResNet-18 as resnet18.pte, with its labels and a photograph to try it on.

Needs: pip install executorch timm scikit-image
"""

from pathlib import Path

import timm
import torch
from executorch.exir import to_edge_transform_and_lower
from PIL import Image
from skimage.data import chelsea

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
exported = torch.export.export(model, (torch.randn(1, 3, 224, 224),))
Path("resnet18.pte").write_bytes(to_edge_transform_and_lower(exported).to_executorch().buffer)

classes = timm.data.ImageNetInfo()
Path("imagenet.txt").write_text("".join(f"{classes.index_to_description(i)}\n" for i in range(1000)))
Image.fromarray(chelsea()).save("photo.jpg", quality=95)  # by Stefan van der Walt, CC0
