// Puts PyTorch's callbacks in place while the cycles need them, and takes them out again.
#pragma once

namespace kerntap::interpose::torch {

// Call once the session has started, outside any Recorder. Does nothing if libtorch is not loaded.
void attach();

// `torch._C` is being imported.
void on_import();

// A forked child that inherited no callback still has to join its parent's later cycles.
void start_if_forked();

}  // namespace kerntap::interpose::torch
