#pragma once

namespace kerntap::interpose::python {

// Starts or stops recording a span for every call, on all threads. Needs the GIL.
void record_calls(bool wanted);

}  // namespace kerntap::interpose::python
