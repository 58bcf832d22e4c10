"""The sweep benchmark's MLP jobs in PyTorch, under joblib.

Its workers stay warm, use one thread each, map one copy of the data, and get fused updates.
The parent imports no PyTorch.
"""

import json
import sys

import numpy as np
from joblib import Parallel, delayed


def train(arrays: str, path: str, batch: int, lr: float, seed: int) -> float:
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    images, labels = (torch.from_numpy(np.load(f"{arrays}/{n}.npy", mmap_mode="c")) for n in "xy")
    images = images.flatten(1)
    labels = labels.long()
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(inplace=True), nn.Linear(256, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr, fused=True)
    order = torch.randperm(len(images))
    scores = []
    for rows in order.split(batch):
        optimizer.zero_grad()
        output = model(images.index_select(0, rows).float().div_(255))
        nn.functional.cross_entropy(output, labels[rows]).backward()
        optimizer.step()
        scores.append(output.detach())
    torch.save(model.state_dict(), path)
    return (torch.cat(scores).argmax(1) != labels[order]).float().mean().item()


def main(arrays: str, out: str, cores: str, batch: str, jobs: str) -> None:
    calls = (
        delayed(train)(arrays, f"{out}/{number}.pt", int(batch), **job)
        for number, job in enumerate(json.loads(jobs))
    )
    print(json.dumps(Parallel(int(cores))(calls)))


if __name__ == "__main__":
    main(*sys.argv[1:])
