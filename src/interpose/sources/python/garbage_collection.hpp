#pragma once

namespace kerntap::interpose::python {

// Starts or stops recording garbage collections. Needs the GIL.
void record_collections(bool wanted);

}  // namespace kerntap::interpose::python
