#pragma once

#include <cstdint>

struct nvtxExtModuleInfo_t;

namespace kerntap::interpose::nvtx {

using GetExportTable = const void* (*)(std::uint32_t id);

// Fills one module's NVTX tables. Every executable and library has its own, so this runs many times.
bool inject(GetExportTable get_export_table);
// Likewise for one of NVTX's extensions.
void inject_extension(const nvtxExtModuleInfo_t& extension);

}  // namespace kerntap::interpose::nvtx
