// Reports each round of optimizer steps once. An eager step is a range, which a subclass may nest in its own.
// A compiled step has no range. It shows in the optimizer's hooks, as does one whose range is not watched.
#pragma once

namespace kerntap::interpose::torch {

void count_optimizer_steps(bool wanted);

void enter_optimizer_step();
void leave_optimizer_step();

// Hooks the optimizers as soon as `torch.optim` has been imported, then calls `on_hooked`. Needs the GIL.
void hook_optimizers(void (*on_hooked)());
// Then every step is counted with no callback for ranges, which would slow each node of a backward pass.
bool optimizers_are_hooked();

}  // namespace kerntap::interpose::torch
