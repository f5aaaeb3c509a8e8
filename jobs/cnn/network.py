"""The network, and pictures of what its layers make of an image."""

import math

import torch
from PIL import Image
from torch import nn

_FILTERS = (16, 16, 32, 32)
_MAPS_ACROSS, _MAP_SIDE, _GAP = 8, 128, 2


class Network(nn.Module):
    """The paper names one pooling, which would leave the dense layer 8 billion weights."""

    def __init__(self, size: int, concepts: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        channels = 3
        for filters in _FILTERS:
            self.layers.append(
                nn.Sequential(nn.Conv2d(channels, filters, 3), nn.ReLU(inplace=True))
            )
            self.layers.append(nn.MaxPool2d(2))
            channels, size = filters, (size - 2) // 2
        self.dense = nn.Linear(channels * size * size, concepts)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Logits: the sigmoid is applied by the loss, which is the stabler way."""
        logits: torch.Tensor = self.dense(self.layers(images).flatten(1))
        return logits

    def feature_maps(self, image: torch.Tensor) -> dict[str, Image.Image]:
        """For each layer a sheet of its maps, each scaled to its own highest value."""
        sheets, maps = {}, image[None]
        for number, layer in enumerate(self.layers):
            maps = layer(maps)
            kind = "pooling" if isinstance(layer, nn.MaxPool2d) else "convolution"
            sheets[f"{number + 1}-{kind}"] = _sheet(maps[0].cpu())
        return sheets


def _sheet(maps: torch.Tensor) -> Image.Image:
    step = _MAP_SIDE + _GAP
    down = math.ceil(len(maps) / _MAPS_ACROSS)
    sheet = Image.new("L", (_MAPS_ACROSS * step - _GAP, down * step - _GAP), 255)
    for at, own in enumerate(maps):
        picture = Image.fromarray((255 * own / own.max().clamp(min=1e-12)).byte().numpy())
        picture = picture.resize((_MAP_SIDE, _MAP_SIDE), Image.Resampling.BOX)
        sheet.paste(picture, (at % _MAPS_ACROSS * step, at // _MAPS_ACROSS * step))
    return sheet
