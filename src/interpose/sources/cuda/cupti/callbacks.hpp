// CUPTI's API callbacks: they give each call its correlation id, and record the calls that no wrapper saw.
#pragma once

#include <cupti_callbacks.h>

namespace kerntap::interpose::cupti {

void on_callback(void* user_data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data);

// Start, stop, contexts, graphs and, with --memory, allocations stay on for good. The rest are on only while
// collecting.
void enable_control_callbacks(CUpti_SubscriberHandle subscriber);
void enable_call_callbacks(CUpti_SubscriberHandle subscriber, bool enable);
// API records for the calls that give the GPU work. They are never read.
void enable_api_records(bool enable);
// For when CUPTI can no longer be asked to stop them.
void ignore_callbacks();

}  // namespace kerntap::interpose::cupti
