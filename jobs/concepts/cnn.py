"""The multi-label CNN of the ImageCLEF 2020 entry from SSN College of Engineering."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from itertools import islice

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch import nn

from lexiscope.jobs.images.faults import ImageFault
from lexiscope.jobs.images.framing import Framing
from lexiscope.jobs.images.pool import DecodeTask, decode_all
from lexiscope.jobs.images.worker import Request
from lexiscope.jobs.models.devices import choose_device, exact_arithmetic, gpu_errors
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter
from lexiscope.store.predictions import CnnSettings

_FILTERS = (16, 16, 32, 32)
_MAPS_ACROSS, _MAP_SIDE, _GAP = 8, 128, 2


class Network(nn.Module):
    """We pool after each convolution. With only one pooling, there would be 8 billion weights."""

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
        """Return logits. The loss applies the sigmoid, which is numerically more stable."""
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
    for at, values in enumerate(maps):
        picture = Image.fromarray((255 * values / values.max().clamp(min=1e-12)).byte().numpy())
        picture = picture.resize((_MAP_SIDE, _MAP_SIDE), Image.Resampling.BOX)
        sheet.paste(picture, (at % _MAPS_ACROSS * step, at // _MAPS_ACROSS * step))
    return sheet


class Cnn:
    def __init__(
        self,
        settings: CnnSettings,
        device: str | None,
        reporter: Reporter,
        scored: Sequence[str] = (),
    ) -> None:
        self._settings, self._scored = settings, scored
        self._device = choose_device(device, reporter)
        self._reporter = reporter

    @exact_arithmetic()
    def train_and_predict(
        self,
        name: str,
        train: Sequence[DecodeTask],
        annotations: list[list[str]],
        test: Sequence[DecodeTask],
    ) -> tuple[pa.Table, dict[str, Image.Image]]:
        """Each test image's concepts and scores, and the first one's feature maps."""
        concepts = sorted(set().union(*annotations))
        numbers = {concept: number for number, concept in enumerate(concepts)}
        labels = [[numbers[concept] for concept in names] for names in annotations]
        with gpu_errors(self._device, if_full="ran out of memory; lower --input-size"):
            with torch.random.fork_rng(devices=[]):  # a caller's own seed is left as it was
                torch.default_generator.manual_seed(self._settings.seed)
                network = Network(self._settings.size, len(concepts)).to(self._device)
                network.layers.to(memory_format=torch.channels_last)
                self._train(network, name, train, labels)
            with torch.inference_mode():
                return self._predict(network.eval(), name, test, concepts)

    def _train(
        self, network: Network, name: str, tasks: Sequence[DecodeTask], labels: list[list[int]]
    ) -> None:
        settings = self._settings
        optimiser = torch.optim.Adam(network.parameters())
        total = settings.epochs * len(tasks)
        with self._reporter.progress(f"Training the CNN for {name}", total) as advance:
            for _ in range(settings.epochs):
                order = torch.randperm(len(tasks)).tolist()
                shuffled = iter(order)
                for images in self._batches([tasks[at] for at in order]):
                    targets = torch.zeros(len(images), network.dense.out_features)
                    for target, at in zip(targets, shuffled, strict=False):
                        target[labels[at]] = 1
                    loss = torch.nn.functional.binary_cross_entropy_with_logits(
                        network(images), targets.to(self._device)
                    )
                    if not loss.isfinite():
                        raise LexiscopeError(f"training the CNN for {name} diverged")
                    optimiser.zero_grad()
                    loss.backward()  # type: ignore[no-untyped-call]
                    optimiser.step()
                    advance(len(images))

    def _predict(
        self, network: Network, name: str, tasks: Sequence[DecodeTask], concepts: list[str]
    ) -> tuple[pa.Table, dict[str, Image.Image]]:
        settings = self._settings
        rows, maps, scored = [], None, []
        number_of = {concept: number for number, concept in enumerate(concepts)}
        wanted = [number_of.get(concept, -1) for concept in self._scored]
        with self._reporter.progress(f"Predicting with the CNN for {name}", len(tasks)) as advance:
            for images in self._batches(tasks):
                maps = maps or network.feature_maps(images[0])
                logits = network(images)
                # The added column is the 0 of the concepts that it was not trained on.
                every = torch.nn.functional.pad(logits.cpu().double().sigmoid(), (0, 1))
                scored += list(every.numpy()[:, wanted])
                # By logit, as confident sigmoids all round to 1.
                best = logits.topk(min(settings.most_concepts, len(concepts)))
                all_scores, all_numbers = best.values.sigmoid().cpu(), best.indices.cpu()
                for scores, numbers in zip(all_scores, all_numbers, strict=True):
                    above = scores > settings.threshold
                    names = [concepts[number] for number in numbers[above].tolist()]
                    rows.append((names, scores[above].tolist()))
                advance(len(images))
        columns = {
            "concepts": pa.array([names for names, _ in rows], pa.list_(pa.string())),
            "scores": pa.array([scores for _, scores in rows], pa.list_(pa.float64())),
            "settings": [json.dumps({"trained_on": name} | asdict(settings))] * len(rows),
            "scored": pa.array(scored, pa.list_(pa.float64())),
        }
        return pa.table(columns), maps or {}

    def _batches(self, tasks: Sequence[DecodeTask]) -> Iterator[torch.Tensor]:
        size = self._settings.size
        framing = Framing(size, size, "squash", "bicubic", fill=0)
        with closing(decode_all(tasks, Request("pixels", framing))) as outcomes:
            while batch := list(islice(outcomes, self._settings.batch_size)):
                pixels = np.empty((len(batch), 3, size, size), np.uint8)
                for slot, (task, outcome) in zip(pixels, batch, strict=True):
                    if isinstance(outcome, ImageFault):
                        raise LexiscopeError(
                            f"the CNN needs the image files as they were embedded, and "
                            f"{task.image_input.path} fails: {outcome.reason}"
                        )
                    slot[:] = outcome.pixels
                images = torch.from_numpy(pixels).to(
                    self._device, memory_format=torch.channels_last
                )
                yield images / 255
