// What the collector needs of whatever turns sealed recordings into traces. That work happens elsewhere, so
// that it can be slow or crash without costing an event.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "support/descriptor.hpp"

namespace kerntap::collect {

struct HeldBinary {
  std::string path;  // where it was when the process loaded it
  std::shared_ptr<const Descriptor> file;
};
using HeldBinaries = std::vector<HeldBinary>;  // the executable first

struct ExportJob {
  std::uint32_t cycle = 0;  // 0: all of a process's cycles, from the recordings that were kept
  int pid = 0;
  std::vector<std::filesystem::path> recordings;
  std::filesystem::path output;  // unless the recordings name another
  std::shared_ptr<const HeldBinaries> binaries{};
};

struct ExportResult {
  std::uint32_t cycle = 0;
  std::string path;                   // empty if no trace was written
  std::vector<std::string> warnings;  // why not, or what the trace lacks
  bool may_work_later = false;        // it failed, and its recordings are still there
  std::string verdict{};              // on a hang, from the cycle's traces so far
  bool has_all_ranks = false;
};

class Exports {
 public:
  virtual ~Exports() = default;

  virtual void submit(ExportJob job) = 0;
  // For when a full disk may have room again.
  virtual void try_failed_again() = 0;
  // Readable when `take_results` has work to do; -1 when idle.
  [[nodiscard]] virtual int descriptor() const = 0;
  virtual std::vector<ExportResult> take_results(bool show_progress) = 0;
  // The jobs that have no result yet.
  [[nodiscard]] virtual std::vector<const ExportJob*> pending() const = 0;
  // Prints the step time, the top findings and the top costs.
  virtual void print_overview() = 0;
};

}  // namespace kerntap::collect
