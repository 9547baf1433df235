// The collector's loop: greets processes, drains them, and ends when they and their traces are done.
#pragma once

#include <functional>

#include "collect/whole_run.hpp"
#include "support/descriptor.hpp"

namespace kerntap::collect {

using TidyUp = std::function<void(bool has_recorded)>;

// `launcher` is the launcher's end of a socket pair, or nothing if the shim started this collector. The
// launcher sends a Join there with the program's pid, and a Finish when the program has ended, and waits for
// the hang-up. `tidy_up` runs just before that.
void serve(Run& run, Descriptor listener, Descriptor launcher, const TidyUp& tidy_up);

}  // namespace kerntap::collect
