#include "interpose/sources/torch/gloo.hpp"

#include <mutex>

#include "interpose/core/session.hpp"
#include "interpose/host/manners.hpp"
#include "interpose/host/spare_memory.hpp"
#include "interpose/sources/python/python_stack.hpp"
#include "interpose/sources/python/saved_stacks.hpp"
#include "interpose/sources/torch/collective_metadata.hpp"

namespace kerntap::interpose::torch {
namespace {

// c10d::Backend: the rank and the size, then two strings, the group's name and its description.
constexpr int kBackendRank = 16;
constexpr int kBackendSize = 20;
constexpr int kBackendName = 32;
thread_local const char* gloo_backend __attribute__((tls_model("initial-exec"))) = nullptr;

// Of the work that this worker has taken, in its group. 0 if that is not known.
thread_local std::uint64_t work_number __attribute__((tls_model("initial-exec"))) = 0;
std::uint64_t (*number_of_work)(const void*) = nullptr;

// The default group is made first. Its backend lives for as long as its workers run.
constinit std::mutex first_backend_mutex;
constinit const char* first_backend = nullptr;

bool looks_like_string(const char* string) {
  if (library.string_size != kModernStringSize) return true;  // those versions no longer change
  const auto size = field<std::size_t>(string, 8);
  const auto capacity = field<std::size_t>(string, 16);
  return field(string, 0) == string + 16 ? size < 16 : size <= capacity && capacity >= 16 && capacity < 4096;
}

// Other groups do not say which ranks they hold.
void add_place_in_default_group(Membership& membership) {
  const std::unique_lock lock(first_backend_mutex, std::try_to_lock);
  if (!lock || first_backend == nullptr ||
      string_at(first_backend + kBackendName + library.string_size) != "default_pg")
    return;
  membership.global_rank = field<int>(first_backend, kBackendRank);
  membership.world_size = field<int>(first_backend, kBackendSize);
}

Membership add_gloo_group(Description& description) {
  const char* name = gloo_backend + kBackendName;
  Membership membership{field<int>(gloo_backend, kBackendRank), field<int>(gloo_backend, kBackendSize), {}};
  if (membership.rank < 0 || membership.rank >= membership.size || !looks_like_string(name) ||
      !looks_like_string(name + library.string_size)) {
    session::note(
        "this PyTorch lays out its process groups in a way that kerntap does not know: gloo's "
        "collectives name no group");
    return {};
  }
  membership.description = string_at(name + library.string_size);
  description.add(wire::argument::kRank, membership.rank).add(wire::argument::kGroupSize, membership.size);
  description.add(wire::argument::kGroupName, string_at(name));
  if (!membership.description.empty())
    description.add(wire::argument::kGroupDescription, membership.description);
  add_place_in_default_group(membership);
  return membership;
}

// The names that NCCL's collectives have for the common types.
std::string_view scalar_type_name(const Tensor& tensor) {
  static constexpr std::array<std::string_view, 16> kNames{
      "Byte",        "Char",         "Short",         "Int",  "Long",  "Half",   "Float",  "Double",
      "ComplexHalf", "ComplexFloat", "ComplexDouble", "Bool", "QInt8", "QUInt8", "QInt32", "BFloat16"};
  return tensor.type() < kNames.size() ? kNames[tensor.type()] : tensor.type_name();
}

}  // namespace

void load_gloo() {
  find_symbol(library.handle, "_ZNK4c10d16ProcessGroupGloo9AsyncWork17getSequencenumberEv", number_of_work);
}

void become_gloo_worker(const void* backend) {
  gloo_backend = static_cast<const char*>(backend);
  const std::unique_lock lock(first_backend_mutex, std::try_to_lock);
  if (lock && first_backend == nullptr) first_backend = gloo_backend;
}

void retire_gloo_worker() {
  python::forget_inheritance();
  // Not for ever: the lock may have been held at a fork.
  if (!wait_for(wire::kSecond, [] { return first_backend_mutex.try_lock(); })) return;
  const std::lock_guard lock(first_backend_mutex, std::adopt_lock);
  if (first_backend == gloo_backend) first_backend = nullptr;
}

void on_gloo_work_queued(const void* work) {
  const Recorder recorder(Recorder::Purpose::Detail);
  if (recorder && recorder.thread().content.python_stacks()) {
    python::save_stack(work);
  } else {
    python::forget_stack(work);
  }
}

void on_gloo_work_taken(const void* work) {
  work_number = number_of_work != nullptr ? number_of_work(work) : 0;
  python::inherit_stack(python::recall_stack(work));
}

void describe_gloo_collective(const RecordFunction& call, wire::Token token) {
  const Borrowed<Description> storage;
  if (!storage) return;
  Description& description = *storage;
  description.add(wire::argument::kCollectiveName, call.name().substr(kGlooPrefix.size()));
  if (work_number != 0) description.add(wire::argument::kCollectiveNumber, work_number);
  if (library.inputs_known) {
    std::int64_t elements = 0;
    const Tensor* last = nullptr;
    for (const Value& input : call.inputs()) {
      if (!input.is_tensor() || !input.tensor().is_defined()) continue;
      last = &input.tensor();
      elements += last->element_count();
    }
    if (last != nullptr)
      description.add(wire::argument::kElementsIn, elements)
          .add(wire::argument::kElementType, scalar_type_name(*last));
  }
  const Membership membership =
      gloo_backend != nullptr && library.fields_known ? add_gloo_group(description) : Membership{};
  publish(token, description, membership);
}

}  // namespace kerntap::interpose::torch
