#include "interpose/sources/python/saved_stacks.hpp"

#include <climits>
#include <mutex>
#include <new>

#include "interpose/sources/python/interpreter.hpp"
#include "interpose/sources/python/walk.hpp"

namespace kerntap::interpose::python {
namespace {

// The innermost frames, as many as there is room for.
class SavedStack {
 public:
  [[nodiscard]] std::uint64_t hash() const { return hash_; }

  void copy(Frame top, std::uint64_t hash) {
    depth_ = 0;
    std::span<char> room = text_;
    const auto keep = [&room](const Object* text) {
      const std::string_view kept = encode(text, room.first(PATH_MAX));
      room = room.subspan(kept.size());
      return kept;
    };
    const bool is_sound = for_each_shown_frame(top, [&](Frame frame) {
      if (depth_ == frames_.size() || room.size() < std::size_t{2} * PATH_MAX) return;
      frames_[depth_++] = {keep(frame.code().qualified_name()), keep(frame.code().file()),
                           static_cast<std::uint32_t>(frame.line())};
    });
    hash_ = is_sound ? hash : 0;
  }

  wire::Id define(Recorder& recorder) const {
    std::array<wire::PythonFrame, kMaxDepth> frames;
    for (std::size_t index = 0; index < depth_; ++index) {
      const SavedFrame& frame = frames_[index];
      frames[index] = {recorder->text(frame.function), recorder->text(frame.file), frame.line};
    }
    return recorder->define(wire::Definition::PythonStack, hash_,
                            {reinterpret_cast<const char*>(frames.data()), depth_ * sizeof frames[0]});
  }

 private:
  static constexpr std::size_t kMaxDepth = 128;

  struct SavedFrame {
    std::string_view function;
    std::string_view file;
    std::uint32_t line = 0;
  };

  std::uint64_t hash_ = 0;
  std::size_t depth_ = 0;
  std::array<SavedFrame, kMaxDepth> frames_{};
  std::array<char, 24576> text_{};
};

struct Claim {
  const void* work;
  std::uint64_t hash;  // of its stack
};

// Work comes from the same few lines again and again, so each stack is copied once.
constinit std::mutex mutex;
constinit std::array<SavedStack, 128> stacks;
constinit std::array<Claim, 16384> claims{};

SavedStack& stack_of(std::uint64_t hash) { return stacks[hash % stacks.size()]; }
Claim& claim_of(const void* work) {
  return claims[mix(0, reinterpret_cast<std::uintptr_t>(work)) % claims.size()];
}

}  // namespace

void save_stack(const void* work) {
  if (!frames_are_readable() || !Frame::top()) return forget_stack(work);
  const std::uint64_t hash = hash_frames(Frame::top());
  const std::lock_guard lock(mutex);
  if (stack_of(hash).hash() != hash) stack_of(hash).copy(Frame::top(), hash);
  claim_of(work) = {work, hash};
}

void forget_stack(const void* work) {
  const std::lock_guard lock(mutex);
  if (claim_of(work).work == work) claim_of(work) = {};
}

wire::Id recall_stack(Recorder& recorder, const void* work) {
  const std::lock_guard lock(mutex);
  const Claim claim = claim_of(work);
  if (claim.work != work) return 0;
  if (const wire::Id id = recorder->find(wire::Definition::PythonStack, claim.hash)) return id;
  return stack_of(claim.hash).hash() == claim.hash ? stack_of(claim.hash).define(recorder) : wire::Id{};
}

void unlock_saved_stacks_after_fork() { new (&mutex) std::mutex; }

}  // namespace kerntap::interpose::python
