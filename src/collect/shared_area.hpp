// Makes one process's shared area, and tells when that process has let go of it.
#pragma once

#include <memory>
#include <string>

#include "support/descriptor.hpp"
#include "wire/area.hpp"

namespace kerntap::collect {

class SharedArea {
 public:
  // Throws Error.
  SharedArea(int pid, std::uint32_t serial);
  SharedArea(const SharedArea&) = delete;
  SharedArea& operator=(const SharedArea&) = delete;

  wire::Area& operator*() const { return *area_; }
  wire::Area* operator->() const { return area_.get(); }
  // It stays mapped for as long as this is held.
  [[nodiscard]] std::shared_ptr<wire::Area> share() const { return area_; }

  // The descriptor to send to the process, once.
  Descriptor hand_out();

  enum class User : std::uint8_t { Running, Ended, Replaced /* by exec */ };
  User user();

 private:
  int pid_;
  std::string name_;
  Descriptor memory_;
  std::shared_ptr<wire::Area> area_;
  bool lock_tells_ = false;
};

}  // namespace kerntap::collect
