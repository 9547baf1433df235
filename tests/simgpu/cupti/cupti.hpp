// The simulated CUPTI's shared state.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "tool.hpp"

namespace simgpu {

constexpr std::size_t kMaxCallbackId = 1024;

// One flag for each runtime and driver function.
class ApiFlags {
 public:
  std::atomic<bool>& at(CUpti_CallbackDomain domain, std::uint32_t id) { return flags_.at(domain).at(id); }
  void set_all(CUpti_CallbackDomain domain, bool value) {
    for (auto& flag : flags_.at(domain)) flag = value;
  }

 private:
  std::array<std::array<std::atomic<bool>, kMaxCallbackId>, CUPTI_CB_DOMAIN_SIZE> flags_;
};

struct Client {
  std::atomic<CUpti_CallbackFunc> callback;
  std::atomic<void*> user_data;
  ApiFlags callbacks;
  ApiFlags api_records;
  std::array<std::atomic<bool>, CUPTI_ACTIVITY_KIND_COUNT> kinds;
  std::atomic<CUpti_TimestampCallbackFunc> clock;
  std::atomic<bool> only_finished_queries;
  std::atomic<bool> system_thread_ids;
  std::atomic<bool> has_enabled_a_kind;
  std::atomic<std::uint64_t> first_traced_kernels;  // when, or 0
  std::atomic<bool> dead;                           // after a fatal error

  std::atomic<std::uint64_t> callback_count;
  std::atomic<std::uint64_t> record_count;

  [[nodiscard]] bool traces_anything() const;
  void detach();
};

extern Client client;

std::uint32_t cupti_version();
Tool& recorder();
void record_devices();
void record_external_ids(std::uint32_t correlation);
void fail_fatally();

// What happens before any function that touches CUPTI's state.
CUptiResult enter(const char* function);
#define SIMGPU_ENTER() \
  if (const CUptiResult refusal = enter(__func__); refusal != CUPTI_SUCCESS) return refusal

// Held during callbacks, and to enable, disable or flush. It locks nothing without SIMGPU_CALLBACK_LOCK.
std::unique_lock<std::recursive_mutex> callback_lock();

// 0 for a kind that this CUPTI does not write.
std::size_t record_size(CUpti_ActivityKind kind);

// The buffers that the client has lent.
namespace buffers {

struct Attributes {
  std::optional<bool> per_thread;
  bool zeroed = false;
};
extern Attributes attributes;

void register_callbacks(CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete);
bool have_callbacks();
void set_per_thread(bool per_thread);

// Writes a record, which holds its buffer back until `finished`.
void append(const void* record, std::size_t size, std::uint64_t finished);
void flush(bool forced);
void never_finish(CUpti_ActivityKind kind);
std::int64_t unflushed_operations();
void drop_one();
std::size_t take_dropped();

}  // namespace buffers
}  // namespace simgpu
