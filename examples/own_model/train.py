"""Trains the model on random clicks. Run it with `python train.py`."""

import argparse
import json
from pathlib import Path

import torch
from model import ClickModel
from torchrec import KeyedJaggedTensor

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=256)
parser.add_argument("--optimizer", choices=["SGD", "Adagrad", "Adam"], default="SGD")
options = parser.parse_args()
config = json.loads(Path("config.json").read_text())

model = ClickModel(**config)
optimizer = getattr(torch.optim, options.optimizer)(model.parameters(), lr=0.01)


def step() -> torch.Tensor:
    lengths = torch.randint(0, 6, (len(config["features"]) * options.batch,))
    ids = torch.randint(0, config["rows"], (int(lengths.sum()),))
    sparse = KeyedJaggedTensor(keys=config["features"], values=ids, lengths=lengths)
    logits = model(torch.rand(options.batch, config["dense"]), sparse)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.rand_like(logits))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


if __name__ == "__main__":
    for number in range(100):
        loss = step()
        if number % 20 == 0:
            print(f"step {number}: loss {loss:.3f}")
