// What all the processes of one run share.
#pragma once

#include <set>
#include <string>

#include "collect/clock.hpp"
#include "collect/export_queue.hpp"
#include "options/options.hpp"

namespace kerntap::collect {

struct Run {
  options::Options options;  // with the output folder made
  std::string session;
  std::string id;  // the same on every host of a job, where the job's launcher tells
  std::string host;
  Exports& exports;
  Clock clock{};

  // The newest trigger or dump, which may have asked for another folder, format or size.
  std::uint32_t requested_cycle = 0;
  options::Options requested{};

  std::set<std::string> warned{};

  [[nodiscard]] const options::Options& options_for(std::uint32_t cycle) const {
    return cycle != 0 && cycle == requested_cycle ? requested : options;
  }
  [[nodiscard]] std::filesystem::path recordings() const { return options.output / wire::kRecordingsFolder; }
  [[nodiscard]] bool is_flight_recorder() const { return options.settings.flight.keep_last_ns != 0; }

  // Once per run for each `topic`, which is the text itself unless given.
  void warn(const std::string& text, const std::string& topic = {});
};

}  // namespace kerntap::collect
