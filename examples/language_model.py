"""Trains a tiny language model on a mixture of packed documents, and resumes where it was stopped.

    pip install torch
    python examples/language_model.py FOLDER [--steps N]

The first run writes two sources into FOLDER: short sums, and long runs of counting. Both are packed into rows
of one length, so their equal weights give them equal shares of the tokens.
"""

import argparse
import os
from pathlib import Path

import torch
from torch import nn

import arrow_tfr as tfr
import arrow_tfr.torch

LENGTH, EPOCHS, END = 64, 2, 1
SOURCES = {
    "sums": [f"{a}+{b}={a + b}" for a in range(30) for b in range(30)],
    "counting": [" ".join(map(str, range(first, first + 100))) for first in range(50)],
}


def packed(folder, name):
    documents = ({"tokens": list(text.encode())} for text in SOURCES[name])
    tfr.write_records(documents, folder / name, mode="ignore")
    return tfr.open_dataset(folder / name).shuffle(0).pack("tokens", LENGTH, eos=END)


def loss_of(model, batch):
    """Predicts each byte from the one before it and its position, within one document only."""
    tokens, segments = batch["tokens"], batch["segment_ids"]
    hidden = model["bytes"](tokens[:, :-1]) + model["positions"](batch["positions"][:, :-1])
    continues = (segments[:, 1:] == segments[:, :-1]) & (segments[:, 1:] > 0)
    return nn.functional.cross_entropy(model["next"](hidden.tanh())[continues], tokens[:, 1:][continues])


def train(folder, steps):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.ModuleDict(
        {"bytes": nn.Embedding(256, 32), "positions": nn.Embedding(LENGTH, 32), "next": nn.Linear(32, 256)}
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    loader = arrow_tfr.torch.Loader(
        [packed(folder, name) for name in SOURCES], 16, weights=[1, 1], epoch_size=320
    )
    parts, checkpoint = {"model": model, "optimizer": optimizer, "loader": loader}, folder / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    for epoch in range(loader.epoch, EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            (loss := loss_of(model, batch)).backward()
            optimizer.step()
            torch.save({name: part.state_dict() for name, part in parts.items()}, folder / "next.pt")
            os.replace(folder / "next.pt", checkpoint)
            print(f"epoch {epoch}, loss {loss.item():.4f}", flush=True)
            if (steps := steps - 1) == 0:
                return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=-1, help="stop after this many steps")
    train(**vars(parser.parse_args()))
