#include "analysis/walk/communication.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

namespace kerntap::analysis {
namespace {

// Each begins a word of the function's name or namespace, as `words_of` spells them.
constexpr std::array kCommunication{
    // Libraries whose every kernel communicates. DeepEP is "dpsk::ep" in DeepSeek's own traces.
    "_nccl", "_rccl", "_hccl", "_oneccl", "_msccl", "_nvshmem", "_rocshmem", "_deep_ep_", "_dpsk_ep_",
    "_pplx_",
    // vLLM's and SGLang's custom all-reduces, and Transformer Engine's.
    "_cross_device_reduce", "_quickreduce", "_userbuffers_", "_kuserbuffers_",
    // PyTorch's symmetric memory.
    "_multimem_", "_symmetric_memory_",
    // Collectives by any maker, such as one_shot_all_reduce_kernel or twoShotAllReduceKernel.
    "_all_reduce", "_allreduce", "_all_gather", "_allgather", "_reduce_scatter", "_reducescatter",
    "_all_to_all", "_alltoall", "_all2all"};

// Inductor names a compute kernel after the operators around it, collectives among them.
constexpr std::array kCompute{"_triton_poi_", "_triton_red_", "_triton_per_", "_triton_tem_", "_at_native_"};

// "_deep_ep_combine_" for "void deep_ep::combine<8>(int*)": parameters say nothing of what a kernel does.
std::string words_of(std::string_view name) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)";
  std::string words = "_";
  for (unsigned char previous = 0; !name.empty(); name.remove_prefix(1)) {
    if (name.starts_with(kAnonymous)) name.remove_prefix(kAnonymous.size() - 1);
    const auto letter = static_cast<unsigned char>(name.front());
    if (letter == '(' || letter == '<') break;
    const bool is_word = std::isalnum(letter) != 0;
    const bool begins_word =
        (std::isupper(letter) != 0 && std::islower(previous) != 0) ||
        (std::isalpha(letter) != 0 && std::isdigit(previous) != 0 && !words.ends_with("all2"));
    if ((!is_word || begins_word) && words.back() != '_') words += '_';
    if (is_word) words += static_cast<char>(std::tolower(letter));
    previous = letter;
  }
  return words + '_';
}

}  // namespace

bool is_communication_kernel(std::string_view name) {
  const std::string words = words_of(name);
  const auto is_there = [&](const char* word) { return words.find(word) != std::string::npos; };
  return std::ranges::any_of(kCommunication, is_there) && std::ranges::none_of(kCompute, is_there);
}

}  // namespace kerntap::analysis
