"""Calls modules as PyTorch does, beside a stand-in for libtorch."""

import ctypes
import sys
from types import SimpleNamespace


class Module:
    def __init__(self, **children):
        self._modules = children

    def __getattr__(self, name):
        return self._modules[name]

    def _wrapped_call_impl(self, *args, **kwargs):
        return self._call_impl(*args, **kwargs)

    def _call_impl(self, *args, **kwargs):
        for child in self._modules.values():
            child(*args, **kwargs)

    __call__ = _wrapped_call_impl


class Model(Module):
    def generate(self):
        """The generator makes `self` a cell."""
        for part in (self.outer for _ in range(5000)):
            part(1, key=2)


sys.modules["torch.nn.modules.module"] = SimpleNamespace(Module=Module)
sys.modules["torch.optim.optimizer"] = SimpleNamespace(register_optimizer_step_post_hook=id)
ctypes.PyDLL(sys.argv[1]).import_torch()
Model(outer=Module(inner=Module())).generate()
