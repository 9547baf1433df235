// Puts PyTorch's callbacks in place while the cycles need them, and takes them out again.
#pragma once

#include "interpose/core/source.hpp"

namespace kerntap::interpose::torch {

class TorchSource final : public Source {
 public:
  // Does nothing if libtorch is not loaded.
  void attach() override;
  void update(const Needs& needs) override;
  void introduce(ThreadState& thread) override;
  void after_fork() override;
};
inline constinit TorchSource source;

// `torch._C` is being imported.
void on_import();

// A DataLoader worker begins by naming its thread. It joins the run then, so that it is seen even if it never
// runs an operator.
void on_thread_named();

// The one sign of life of a libtorch that was loaded late and without Python, and of a forked child that
// inherited no callback.
void on_allocation();

}  // namespace kerntap::interpose::torch
