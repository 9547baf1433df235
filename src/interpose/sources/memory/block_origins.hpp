// Where blocks of memory were allocated. A program repeats a few places, so each is copied out of it once.
#pragma once

#include "interpose/host/manners.hpp"
#include "interpose/writer/kept.hpp"
#include "interpose/writer/thread_state.hpp"

namespace kerntap::interpose::memory {

struct Origin : OnHeap {
  std::uint64_t hash = 0;
  std::uint64_t holders = 0;
  // The ids of the rest in the stream that last needed them, which spares a look at each.
  Stream::Stamp ids_stamp;
  wire::Stack stack;
  wire::Id operator_id = 0;
  wire::Id module_id = 0;
  Kept native_stack;
  Kept python_stack;
  Kept operator_name;
  Kept module_description;

  void define_in(Stream& stream);
};

// The calling thread's place, taken before any lock is.
class Place {
 public:
  Place(ThreadState& thread, wire::Allocator allocator);

 private:
  friend class Origins;

  Kept native_stack_;
  Kept module_description_;
  std::string_view operator_name_;
  std::uint64_t python_hash_ = 0;
};

// For one thread at a time. It holds the origins of the live blocks, and a bounded number of recent ones.
class Origins {
 public:
  // On the thread whose place it is. Null if memory has run out.
  Origin* hold(const Place& place);
  static void release(Origin* origin);

 private:
  std::array<std::array<Origin*, 2>, 4096> recent_{};
};

}  // namespace kerntap::interpose::memory
