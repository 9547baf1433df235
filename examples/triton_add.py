"""Ten launches of a Triton kernel in one cycle.

kerntap python examples/triton_add.py
"""

import torch
import triton
import triton.language as tl

COUNT = 1 << 20
BLOCK = 1024


@triton.jit
def add_kernel(x: tl.tensor, y: tl.tensor, total: tl.tensor, block: tl.constexpr) -> None:
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(total + offsets, tl.load(x + offsets) + tl.load(y + offsets))


def add(x: torch.Tensor, y: torch.Tensor, total: torch.Tensor) -> None:
    add_kernel[(COUNT // BLOCK,)](x, y, total, BLOCK)


def main() -> None:
    x, y, total = torch.ones(3, COUNT, device="cuda")
    add(x, y, total)  # the first call compiles

    torch.cuda.profiler.start()
    for _ in range(10):
        add(x, y, total)
    torch.cuda.synchronize()
    torch.cuda.profiler.stop()
    print("triton_add:", total[0].item())


if __name__ == "__main__":
    main()
