// Lets Python make an NVTX range through ctypes.
#include <nvtx3/nvToolsExt.h>

__attribute__((visibility("default"))) void range(const char* name) {
  nvtxRangePushA(name);
  nvtxRangePop();
}
