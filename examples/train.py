"""Trains a small classifier on two ranks from shards of PNG images, and resumes where it was stopped.

    pip install torch pillow opencv-python-headless
    python examples/train.py FOLDER

The first run writes the shards into FOLDER. Stop it at any time and run it again: it ends with the same
weights.
"""

import argparse
import io
import os
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import distributed, nn

import arrow_tfr as tfr
import arrow_tfr.torch

RANKS, EPOCHS, CLASSES = 2, 3, 4


def write_shards(shards):
    """Noise with one bright corner, sorted by which corner that is."""
    chance = np.random.default_rng(0)

    def row(label):
        pixels = chance.integers(0, 160, (16, 16), np.uint8)
        pixels[label // 2 * 8 :][:8, label % 2 * 8 :][:, :8] += 60
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return {"image": file.getvalue(), "label": label}

    tfr.write_records((row(label) for label in range(CLASSES) for _ in range(250)), shards, mode="ignore")


def with_noise(batch):
    """Runs in a worker, which draws the same noise for a batch after a resume."""
    pixels = batch["image"].float().mean(-1) / 255
    return pixels + 0.05 * torch.randn_like(pixels), batch["label"]


def train(rank, folder, meeting):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Flatten(), nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, CLASSES))
    optimizer = torch.optim.Adam(model.parameters())
    loader = arrow_tfr.torch.Loader(
        folder / "train@4", 32, decode={"image": tfr.ImageSpec((16, 16))}, transform=with_noise, num_workers=1
    )
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    checkpoint = folder / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)
    for epoch in range(loader.epoch, EPOCHS):
        loader.set_epoch(epoch)
        for pixels, labels in loader:
            loss = nn.functional.cross_entropy(parallel(pixels), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if rank == 0:  # The loader's state is the same on every rank.
                torch.save({name: part.state_dict() for name, part in parts.items()}, folder / "next.pt")
                os.replace(folder / "next.pt", checkpoint)
                print(f"epoch {epoch}, loss {loss.item():.3f}", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    write_shards(folder / "train@4")
    torch.multiprocessing.spawn(train, (folder, folder / f"meeting-{os.getpid()}"), RANKS)
