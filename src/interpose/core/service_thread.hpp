// The shim's one thread. It takes commands, runs timers and flushes CUPTI, and exists only where one of
// those is needed.
#pragma once

namespace kerntap::interpose::service_thread {

void start();
// Asks it for a last GPU flush and waits a bounded time. Async-signal-safe.
void flush_for_exit();
void after_fork();

}  // namespace kerntap::interpose::service_thread
