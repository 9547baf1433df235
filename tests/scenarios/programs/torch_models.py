"""Runs each workload in a range named "capture". Given a folder, torch.profiler writes its trace there."""

import contextlib
import math
import os
import sys
import warnings

import torch
import torchvision
import transformers
from torch.profiler import ProfilerActivity, profile, record_function


def training(model, optimizer, loss_of):
    def step():
        optimizer.zero_grad()
        with record_function("forward"):
            loss = loss_of(model)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def distilgpt2():
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    tokens = torch.randint(50257, (1, 8))
    return training(model, torch.optim.SGD(model.parameters()), lambda m: m(tokens, labels=tokens).loss)


def resnet18():
    model = torchvision.models.resnet18()
    images, labels = torch.randn(2, 3, 32, 32), torch.tensor([1, 2])
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    return training(model, optimizer, lambda m: torch.nn.functional.cross_entropy(m(images), labels))


def compiled():
    @torch.compile(backend=os.environ.get("TEST_COMPILE_BACKEND", "aot_eager"))
    def loss_of(model):
        hidden = model(inputs).relu()
        torch._dynamo.graph_break()
        return model(hidden).square().mean()

    model, inputs = torch.nn.Linear(8, 8), torch.randn(4, 8)
    return training(model, torch.optim.Adam(model.parameters()), loss_of)


def generation():
    """`generate` calls the encoder before it calls the model."""
    sizes = {"vocab_size": 16, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0, **sizes))
    return lambda: float(model.eval().generate(torch.tensor([[2, 3]]), max_new_tokens=2).sum())


def odd_inputs():
    def step():
        x = torch.ones(4, 4)
        integers = ["bool", "uint8", "int8", "int16", "int32", "int64"]
        for name in [*integers, "half", "bfloat16", "double", "cfloat", "float8_e4m3fn"]:
            x.to(getattr(torch, name)).clone()
        torch.cat([x] * 30), torch.cat([x] * 31), x[torch.tensor([0])], x.add(True), x.mul(1j)
        x.view([1] * 40 + [16]).neg(), x.view(1, 2, 1, 2, 2, 2).transpose(1, 5).neg(), torch.empty(0).neg()
        x.to_sparse().sum(), torch.nn.functional.layer_norm(x, [4]), torch.empty(3, device="meta").sin()
        for number in (0.1, -0.0, 1e-7, 1e16, 1e19, 1e300, 5e-324, math.inf, math.nan, -2.5 - 0.1j, -7):
            x.to(torch.cdouble).fill_(number)
        x.sum([]), x.sum([0], True), torch._foreach_add([x], [0.5])
        with contextlib.suppress(RuntimeError):  # older versions have no unsigned scalars
            torch.full([1], 2**63, dtype=torch.uint64)
        with record_function("with text", "some text"):
            return x.sum().item()

    return step


warnings.simplefilter("ignore")
torch.set_num_threads(1)
for workload in (distilgpt2, resnet18, compiled, generation, odd_inputs):
    torch.manual_seed(0)
    run = workload()
    run()
    oracle = profile(
        activities=[ProfilerActivity.CPU],
        record_shapes=True,
        profile_memory=True,
        with_stack=workload in (distilgpt2, generation),
    )
    with oracle if sys.argv[1:] else contextlib.nullcontext(), record_function("capture"):
        loss = run()
    print(workload.__name__, loss.hex())
    if sys.argv[1:]:
        oracle.export_chrome_trace(f"{sys.argv[1]}/{workload.__name__}.json")
