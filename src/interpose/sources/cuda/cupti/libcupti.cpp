#include "interpose/sources/cuda/cupti/libcupti.hpp"

#include "interpose/host/loader.hpp"

namespace kerntap::interpose::cupti {
namespace {

void* open_by_name(int flags) {
  void* handle = open_library("libcupti.so.13", flags);
  return handle != nullptr ? handle : open_library("libcupti.so.12", flags);
}

}  // namespace

const char* Library::describe(CUptiResult result) const {
  const char* text = nullptr;
  return cuptiGetResultString(result, &text) == CUPTI_SUCCESS && text != nullptr ? text : "an unknown error";
}

const char* load_library(const char* fallback_path) {
  constexpr int kFlags = RTLD_LAZY | RTLD_LOCAL;
  void* handle = open_by_name(kFlags | RTLD_NOLOAD);
  if (handle == nullptr)
    handle = *fallback_path != '\0' ? open_library(fallback_path, kFlags) : open_by_name(kFlags);
  if (handle == nullptr) return loader_error();

#define KERNTAP_RESOLVE(function, required)                                             \
  library.function = reinterpret_cast<decltype(&::function)>(dlsym(handle, #function)); \
  if ((required) && library.function == nullptr) return dlerror();
  KERNTAP_CUPTI_FUNCTIONS(KERNTAP_RESOLVE)
#undef KERNTAP_RESOLVE
  dlerror();

  if (Dl_info file{}; dladdr(reinterpret_cast<void*>(library.cuptiGetVersion), &file) != 0)
    library.path = file.dli_fname;
  library.cuptiGetVersion(&library.version);
  return nullptr;
}

}  // namespace kerntap::interpose::cupti
