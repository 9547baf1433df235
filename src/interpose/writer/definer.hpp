#pragma once

#include "wire/records.hpp"

namespace kerntap::interpose {

// Either of the things that take definitions: a Stream, for this segment, or a Keeper, for later ones.
class Definer {
 public:
  template <class Target>
    requires(!std::is_same_v<std::remove_const_t<Target>, Definer>)
  Definer(Target& target)
      : target_(&target),
        find_([](void* self, wire::Definition what, std::uint64_t hash) {
          return static_cast<Target*>(self)->find(what, hash);
        }),
        define_([](void* self, wire::Definition what, std::uint64_t hash, wire::Bytes bytes) {
          return static_cast<Target*>(self)->define(what, hash, bytes);
        }) {}

  [[nodiscard]] wire::Id find(wire::Definition what, std::uint64_t hash) const {
    return find_(target_, what, hash);
  }
  [[nodiscard]] wire::Id define(wire::Definition what, std::uint64_t hash, wire::Bytes bytes) const {
    return define_(target_, what, hash, bytes);
  }

 private:
  void* target_;
  wire::Id (*find_)(void*, wire::Definition, std::uint64_t);
  wire::Id (*define_)(void*, wire::Definition, std::uint64_t, wire::Bytes);
};

}  // namespace kerntap::interpose
