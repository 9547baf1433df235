#pragma once

#include <sys/resource.h>

#include <exception>
#include <new>
#include <string>
#include <system_error>

#include "support/text.hpp"

namespace kerntap {

// What to tell the user. The standard library's own texts for a lack of memory or threads name no cause.
inline std::string failure_text(const std::exception& failure) {
  const auto* refusal = dynamic_cast<const std::system_error*>(&failure);
  const bool lacks_thread =
      refusal != nullptr && refusal->code() == std::errc::resource_unavailable_try_again;
  if (!lacks_thread && dynamic_cast<const std::bad_alloc*>(&failure) == nullptr) return failure.what();
  std::string text = lacks_thread ? "out of memory or threads" : "out of memory";
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
    text += "; `ulimit -v` allows " + readable_size(static_cast<double>(limit.rlim_cur));
  return text;
}

}  // namespace kerntap
