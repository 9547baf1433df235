#include "formats/kineto_arguments.hpp"

#include "support/json_stream.hpp"

namespace kerntap::formats {
namespace {

using trace::Category;

// Scripts that rewrite traces sometimes quote numbers, and so does ROCm's profiler.
std::optional<std::int64_t> integer_in(const trace::Value& value) {
  if (const auto* number = std::get_if<std::int64_t>(&value)) return *number;
  const auto* text = std::get_if<std::string_view>(&value);
  return text == nullptr ? std::nullopt : JsonValue{JsonValue::Kind::String, *text}.integer();
}

// False if the argument has no field of its own.
bool take_field(trace::Event& event, const trace::Argument& argument) {
  const std::string_view key = argument.key;
  if (key == keys::kExternalId || key == keys::kOldExternalId || key == keys::kCorrelation) {
    const auto id = integer_in(argument.value);
    if (id) (key == keys::kCorrelation ? event.correlation : event.external_id) = *id;
    return id.has_value();
  }
  if (key == keys::kStream && is_on_gpu(event.category)) {
    event.stream = integer_in(argument.value);
    return event.stream.has_value();
  }
  if (const auto* truth = std::get_if<bool>(&argument.value)) {
    if (key == keys::kUnfinished) return event.unfinished = *truth;
    if (key == keys::kBeganEarlier) return event.began_earlier = *truth;
  }
  const auto* text = std::get_if<std::string_view>(&argument.value);
  if (text == nullptr) return false;
  if (key == keys::kSource) {
    event.source = *text;
    return true;
  }
  if (key != keys::kBadTime) return false;
  const auto* why = std::ranges::find(kBadTimeNames, *text);
  if (why != kBadTimeNames.end()) event.bad_time = static_cast<trace::BadTime>(why - kBadTimeNames.begin());
  return why != kBadTimeNames.end();
}

}  // namespace

template <class Member>
bool ArgumentReader::take(Member& member, trace::Argument& argument) {
  if constexpr (std::same_as<Member, const trace::List*> ||
                std::same_as<Member, std::optional<trace::Dim3>>) {
    const auto* json = std::get_if<trace::Json>(&argument.value);
    const trace::List* list = json != nullptr ? lists_.parse(json->text) : nullptr;
    return list != nullptr && trace::assign(member, list);
  } else {
    if (trace::assign(member, argument.value)) return true;
    if constexpr (std::same_as<Member, trace::Integer> || std::same_as<Member, trace::Real>) {
      if (const auto number = member ? std::nullopt : integer_in(argument.value)) {
        member = static_cast<typename Member::value_type>(*number);
        argument.is_also_detail = true;
      }
    }
    return false;
  }
}

bool ArgumentReader::take_detail(trace::Event& event, trace::Argument& argument) {
  bool is_taken = false;
  const auto in = [&](const auto& table, auto*& detail) __attribute__((always_inline)) {
    return find_key(table, argument.key,
                    [&](auto member) { is_taken = take(store_.edit(detail).*member, argument); });
  };
  trace::Details& details = event.details;
  const auto in_gpu_work = [&] {
    return in(keys::kGpuPlace, details.gpu) || in(keys::kCollective, details.collective) ||
           in(keys::kModule, details.module);
  };
  switch (event.category) {
    case Category::Kernel:
      return (in(keys::kKernel, details.kernel) || in(keys::kOccupancy, details.occupancy) ||
              in_gpu_work()) &&
             is_taken;
    case Category::Copy:
    case Category::Memset:
      return (in(keys::kCopy, details.copy) || in_gpu_work()) && is_taken;
    case Category::GpuSync:
      return (in(keys::kSync, details.sync) || in_gpu_work()) && is_taken;
    case Category::RuntimeCall:
    case Category::DriverCall:
      return (in(keys::kCall, details.call) || in(keys::kOrigin, details.origin)) && is_taken;
    case Category::Operator:
    case Category::Range:
      return (in(keys::kInputs, details.inputs) || in(keys::kAutograd, details.autograd) ||
              in(keys::kOrigin, details.origin) || in(keys::kCollective, details.collective) ||
              (event.instant && in(keys::kMemory, details.memory))) &&
             is_taken;
    case Category::PythonFunction:
      return (in(keys::kOrigin, details.origin) || in(keys::kModule, details.module)) && is_taken;
    case Category::HostInstant:
      return (in(keys::kMemory, details.memory) || in(keys::kModule, details.module)) && is_taken;
    default:
      return false;
  }
}

void ArgumentReader::read(trace::Event& event, std::vector<trace::Argument>& arguments) {
  lists_.forget_if_full();
  std::size_t kept = 0;
  for (trace::Argument& argument : arguments) {
    if (!take_field(event, argument) && !take_detail(event, argument)) arguments[kept++] = argument;
  }
  event.arguments = std::span(arguments).first(kept);
}

}  // namespace kerntap::formats
