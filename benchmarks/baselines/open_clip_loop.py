"""A plain batched open_clip loop, from a folder of images to an .npy file.

python benchmarks/baselines/open_clip_loop.py ARCH/WEIGHTS FOLDER OUTPUT.npy WORKERS
"""

import sys
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset


class Files(Dataset):
    def __init__(self, paths, preprocess):
        self.paths, self.preprocess = paths, preprocess

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.preprocess(Image.open(self.paths[index]))


@torch.inference_mode()
def main(name, folder, output, workers):
    model, _, preprocess = open_clip.create_model_and_transforms(*name.split("/"))
    model.eval()
    files = Files(sorted(Path(folder).iterdir()), preprocess)
    batches = DataLoader(files, 32, num_workers=int(workers))
    np.save(output, torch.cat([model.encode_image(batch, normalize=True) for batch in batches]))


if __name__ == "__main__":
    main(*sys.argv[1:])
