// The names of nn.Module instances. All of this needs the GIL, which also guards the table. It runs no Python
// function, since Dynamo might compile it.
#pragma once

#include "interpose/host/manners.hpp"
#include "interpose/sources/python/api.hpp"
#include "interpose/writer/kept.hpp"

namespace kerntap::interpose::torch {

struct ModuleInstance : OnHeap {
  Kept name;         // of its calls: "nn.Module: Linear_3"
  Kept description;  // its root, path and class
  // While this is not 0 the two above stay as they are, so a thread inside a call reads them without the GIL.
  std::uint32_t open_calls = 0;

  const python::Object* object = nullptr;
  python::Ref weak_reference;
  ModuleInstance* next_in_chain = nullptr;
  std::int64_t number = -1;  // among the instances of its class
  std::uint64_t serial = 0;
  std::uint64_t root_serial = 0;
  std::uint64_t last_walk = 0;
  std::uint64_t searches = 0;  // how often a new module was looked for in its tree
};

void know_modules_by(python::Object* module_class);

// For the module whose call is beginning in the thread's top frame. Null if memory has run out.
ModuleInstance* instance_of(python::Object* called);

}  // namespace kerntap::interpose::torch
