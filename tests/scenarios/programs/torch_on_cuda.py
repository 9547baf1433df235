"""Runs the named workloads on "cuda", each in a range named "capture".

With --oracle FOLDER, torch.profiler writes its traces there. Tests find lines by their `line:` comments.
"""

import argparse
import contextlib
import threading
import warnings

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, record_function
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset


def training(model, optimizer, loss_of, set_to_none=True):
    def step():
        optimizer.zero_grad(set_to_none)
        loss = loss_of(model)
        loss.backward()  # line: backward
        optimizer.step()  # line: optimizer
        return loss.item()

    return step


def encoder():
    layer = nn.TransformerEncoderLayer(64, 2, 128, batch_first=True)
    return nn.Sequential(nn.Embedding(100, 64), layer, nn.Linear(64, 100)).cuda()


def transformer():
    """Gradients are kept, so AccumulateGrad launches kernels."""
    model, tokens = encoder(), torch.randint(100, (2, 16), device="cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    return training(model, optimizer, lambda m: m(tokens).square().mean(), set_to_none=False)


def mixed_precision():
    model, tokens = encoder(), torch.randint(100, (2, 16), device="cuda")
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler()

    def step():
        with torch.autocast("cuda"):
            loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()

    return step


def convolutional():
    """A worker process loads, a thread pins, and a side stream copies."""
    blocks = [(nn.Conv2d(3 if i == 0 else 8, 8, 3), nn.BatchNorm2d(8), nn.ReLU()) for i in range(2)]
    model = nn.Sequential(*blocks[0], nn.MaxPool2d(2), *blocks[1], nn.Flatten(), nn.LazyLinear(10)).cuda()
    data = TensorDataset(torch.randn(8, 3, 16, 16), torch.randint(10, (8,)))
    loader = DataLoader(data, batch_size=4, num_workers=1, pin_memory=True, persistent_workers=True)
    optimizer, side = torch.optim.SGD(model.parameters(), momentum=0.9), torch.cuda.Stream()

    def epoch():
        for batch in loader:
            with torch.cuda.stream(side):
                images, labels = (part.cuda(non_blocking=True) for part in batch)  # line: upload
            torch.cuda.current_stream().wait_stream(side)
            images.record_stream(torch.cuda.current_stream())
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

    return epoch


def distilgpt2():
    import transformers  # It takes seconds, and only this workload needs it.

    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
        tokens = torch.randint(50257, (1, 8))
    return training(model, torch.optim.AdamW(model.parameters()), lambda m: m(tokens, labels=tokens).loss)


def compiled(mode=None):
    model, inputs = nn.Linear(8, 8).cuda(), torch.randn(4, 8, device="cuda")
    loss_of = torch.compile(lambda m: m(inputs).relu().sum(), mode=mode)  # line: compiled
    step = training(model, torch.optim.SGD(model.parameters()), loss_of)
    step(), step()
    return step


def reduce_overhead():
    return compiled("reduce-overhead")


def graphed():
    layer, inputs = nn.Linear(8, 8).cuda(), torch.randn(4, 8, device="cuda")
    layer(inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        hidden = layer(inputs)  # line: captured product
        hidden = hidden.relu()  # line: captured relu
        inputs.copy_(hidden)  # line: captured copy

    def step():
        for _ in range(3):
            graph.replay()

    return step


def two_backward_calls():
    """A library's hook runs Python on autograd's thread, and checkpointing nests one pass in another."""
    layer, inputs = nn.Linear(8, 8).cuda(), torch.ones(4, 8, device="cuda", requires_grad=True)
    layer.weight.register_hook(nn.functional.normalize)

    def step():
        layer(inputs).sum().backward()  # line: plain pass
        checkpoint(layer, inputs, use_reentrant=True).sum().backward()  # line: nested pass

    return step


def many_backward_calls():
    """More passes wait for autograd's thread than kerntap remembers callers for."""
    weights = [torch.ones(1, device="cuda", requires_grad=True) for _ in range(70)]
    begun = threading.Semaphore(0)

    def run(weight):
        on_host = weight.cpu()
        on_host.register_hook(lambda _: begun.release())
        on_host.backward()  # line: one of many

    def start_all(_):
        for thread in threads:
            thread.start()
        for _ in threads:
            begun.acquire()

    def step():
        threads[:] = [threading.Thread(target=run, args=[weight]) for weight in weights]
        first = torch.ones(1, device="cuda", requires_grad=True)
        first.register_hook(start_all)
        first.backward()
        for thread in threads:
            thread.join()

    threads = []
    return step


def data_parallel():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    model, inputs = nn.parallel.DistributedDataParallel(nn.Linear(8, 8).cuda()), torch.ones(4, 8).cuda()
    step = training(model, torch.optim.SGD(model.parameters()), lambda m: m(inputs).sum())
    step()
    return step


parser = argparse.ArgumentParser()
parser.add_argument("--oracle")
parser.add_argument("workloads", nargs="+")
arguments = parser.parse_args()
warnings.simplefilter("ignore")
torch.set_num_threads(1)
for name in arguments.workloads:
    torch.manual_seed(0)
    run = globals()[name]()
    run()
    torch.cuda.synchronize()
    oracle = profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])
    with oracle if arguments.oracle else contextlib.nullcontext(), record_function("capture"):
        result = run()
        torch.cuda.synchronize()
    print(name, result)
    if arguments.oracle:
        oracle.export_chrome_trace(f"{arguments.oracle}/{name}.json")
