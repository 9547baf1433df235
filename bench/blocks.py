"""Whether the memory of `kerntap report` follows the live blocks, and not the memory events."""

import json
from collections.abc import Iterator
from pathlib import Path

from measure import Row
from report import Cost, growth, report

LIVE_BLOCKS = 10_000
SIZE = 512
EVENT = (
    '{"ph":"i","cat":"cpu_instant_event","name":"[memory]","pid":9,"tid":9,"ts":%d,"args":{"Bytes":%d,'
    '"Addr":%d,"Total Allocated":%d,"Device Type":1,"Device Id":0,"source":"model.py:%d"}},\n'
)


def replay(path: Path, allocations: int) -> Cost:
    """Each block has an address of its own, and is released 10,000 allocations later."""
    with path.open("w") as file:
        file.write('{"traceEvents": [\n')
        for block in range(1, allocations + 1):
            if (old := block - LIVE_BLOCKS) > 0:
                file.write(EVENT % (2 * block, -SIZE, old, (LIVE_BLOCKS - 1) * SIZE, old % 500))
            file.write(EVENT % (2 * block + 1, SIZE, block, min(block, LIVE_BLOCKS) * SIZE, block % 500))
        file.write("{}]}")
    cost = report(path)
    if sum(holder["blocks"] for holder in json.loads(cost.output)["memory"][0]["holders"]) != LIVE_BLOCKS:
        raise RuntimeError("the report lost blocks")
    return cost


def rows(scratch: Path, quick: bool) -> Iterator[Row]:
    most = 100_000 if quick else 5_000_000
    small, large = (replay(scratch / "blocks.json", count) for count in (most // 10, most))
    yield growth(f"A report of {most:,} allocations, {LIVE_BLOCKS:,} of them live", small, large, 10)
