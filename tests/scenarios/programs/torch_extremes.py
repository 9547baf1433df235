"""Goes past the limits on stacks, open ranges, shapes, forward operators and queued collectives."""

import threading

import torch


def descend(depth):
    return descend(depth - 1) if depth else torch.ones(3).neg()


threading.stack_size(64 * 1024)
small = threading.Thread(target=torch.ones(4, 9).abs)
small.start()
small.join()

descend(300)
exec(compile("torch.ones(1).cos()", "f" * 5000, "exec"))

handles = [torch.ops.profiler._record_function_enter_new("open") for _ in range(9000)]
for handle in reversed(handles):
    torch.ops.profiler._record_function_exit(handle)

tensors = [torch.ones([1] * 64)] * 30
torch._foreach_addcmul(tensors, tensors, tensors)


class Chain(torch.nn.Module):
    def forward(self, value):
        for _ in range(32768 + 100):
            value = value.neg()
        return value


Chain()(torch.ones(5, requires_grad=True)).sum().backward()

# A callback holds up the one worker, so that the others stay in the queue.
options = torch.distributed.ProcessGroupGloo._Options()
options._threads, options._devices = 1, [torch.distributed.ProcessGroupGloo.create_device(interface="lo")]
group = torch.distributed.ProcessGroupGloo(torch.distributed.HashStore(), 0, 1, options)
caller, holding, released = threading.get_ident(), threading.Event(), threading.Event()


def hold(_):
    if threading.get_ident() != caller:
        holding.set()
        released.wait()


while not holding.wait(0.01):
    group.barrier().get_future().then(hold)
value = torch.ones(1)
queued = [group.allreduce([value]) for _ in range(17000)]
released.set()
queued[-1].wait()
del queued, group
