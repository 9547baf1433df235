"""prediction_worker.py [NAME=FACTOR]...: a training loop in which each named part does FACTOR times its work.

With LOADER=1 a worker makes the batches. Under torchrun it is a gloo job in which rank 1 reads a slow shard.
"""

import os
import sys
import time

import torch
import torch.distributed as dist

STEPS = 14
FACTORS = {name: float(factor) for name, factor in (word.split("=") for word in sys.argv[1:])}


def times(name: str, usual: int) -> int:
    return round(usual * FACTORS.get(name, 1))


def tokenize() -> int:
    total = 0
    for number in range(times("tokenize", 400_000)):
        total += number * number
    return total


def upload_metrics() -> None:
    time.sleep(times("upload_metrics", 30) / 1000)


def read_shard() -> None:
    time.sleep(times("read_shard", 80) / 1000)


def read_index() -> None:
    time.sleep(times("read_index", 30) / 1000)


def decode(rows: list[torch.Tensor]) -> torch.Tensor:
    time.sleep(times("decode", 160) / 1000)
    return torch.stack(rows)


def main() -> None:
    torch.set_num_threads(1)
    model: torch.nn.Module = torch.nn.Sequential(
        torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 8)
    )
    rank = None
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
        rank = dist.get_rank()
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    square = torch.randn(400, 400)
    batches = list(torch.randn(STEPS, 32, 256))
    loader = torch.utils.data.DataLoader(batches, collate_fn=decode, num_workers=1)
    for batch in loader if "LOADER" in os.environ else batches:
        if rank is None:
            tokenize()
            for _ in range(times("aten::bmm", 16)):
                torch.bmm(square[None], square[None])
        elif rank == 1:
            read_shard()
        else:
            read_index()
        upload_metrics()
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    if rank is not None:
        dist.destroy_process_group()


main()
