// A CUPTI client that asks for the callbacks and the records of a launch, as kerntap does, and does nothing
// with them. What kerntap costs beyond it is kerntap's own work.
#include <cupti.h>

#include <cstdint>
#include <cstdlib>

namespace {

constexpr std::size_t kBufferSize = std::size_t{256} << 10;

void ignore(void* /*user_data*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId /*id*/,
            const void* /*data*/) {}

void lend(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
  *buffer = static_cast<std::uint8_t*>(std::malloc(kBufferSize));
  *size = kBufferSize;
  *max_records = 0;
}

void take_back(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer, std::size_t /*size*/,
               std::size_t /*valid_size*/) {
  std::free(buffer);
}

}  // namespace

extern "C" int InitializeInjection() {
  CUpti_SubscriberHandle subscriber = nullptr;
  const bool is_on = cuptiSubscribe(&subscriber, ignore, nullptr) == CUPTI_SUCCESS &&
                     cuptiActivityRegisterCallbacks(lend, take_back) == CUPTI_SUCCESS &&
                     cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API,
                                         CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000) == CUPTI_SUCCESS &&
                     cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
                                         CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel) == CUPTI_SUCCESS &&
                     cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS;
  if (!is_on) std::abort();
  return 1;
}
