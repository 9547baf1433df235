"""planted_collation.py BATCHES SECONDS: a DataLoader whose worker computes for SECONDS in each collation."""

import json
import sys
import time

import torch

batches, seconds = int(sys.argv[1]), float(sys.argv[2])


def collate(rows):
    began = time.perf_counter()
    # fmt: off
    while time.perf_counter() - began < seconds: pass  # line: collate  # noqa: E701
    # fmt: on
    elapsed = time.perf_counter() - began
    return torch.stack(rows), elapsed


loader = torch.utils.data.DataLoader(list(torch.ones(batches, 4)), collate_fn=collate, num_workers=1)
took = [elapsed for _, elapsed in loader]
print(json.dumps({"took": {"collate": sum(took)}, "first": took[0]}))
