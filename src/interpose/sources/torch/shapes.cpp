#include "interpose/sources/torch/shapes.hpp"

#include "interpose/host/spare_memory.hpp"
#include "interpose/writer/arguments.hpp"

namespace kerntap::interpose::torch {
namespace {

// Kineto describes no longer list.
constexpr std::size_t kMaxListSize = 30;

enum class Input : std::uint8_t { Other, Tensor, Scalar, TensorList, LongTensorList, ScalarList };

Input classify(const Value& value) {
  if (value.is_tensor()) return value.tensor().is_defined() ? Input::Tensor : Input::Other;
  if (value.is_scalar()) return Input::Scalar;
  if (!value.is_list()) return Input::Other;
  const auto list = value.list();
  if (value.is_tensor_list()) return list.size() <= kMaxListSize ? Input::TensorList : Input::LongTensorList;
  return list.size() <= kMaxListSize && (list.empty() || list[0].is_scalar()) ? Input::ScalarList
                                                                              : Input::Other;
}

std::uint64_t hash_tensor(std::uint64_t hash, const Tensor& tensor) {
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  hash = mix(hash, tensor.type() | sizes.size() << 16 | strides.size() << 40);
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    hash = mix(hash ^ (strides.empty() ? 0 : strides[index]), sizes[index]);
  }
  return hash;
}

std::uint64_t hash_inputs(std::span<const Value> inputs) {
  std::uint64_t hash = 0;
  for (const Value& value : inputs) {
    const Input input = classify(value);
    hash = mix(hash, static_cast<std::uint64_t>(input));
    if (input == Input::Tensor) hash = hash_tensor(hash, value.tensor());
    if (input != Input::TensorList) continue;
    hash = mix(hash, value.list().size());
    for (const Value& element : value.list()) hash = hash_tensor(hash, element.tensor());
  }
  return hash;
}

std::string_view type_name(const Value& value) {
  switch (classify(value)) {
    case Input::Tensor:
      return value.tensor().type_name();
    case Input::Scalar:
      return "Scalar";
    case Input::TensorList:
    case Input::LongTensorList:
      return "TensorList";
    case Input::ScalarList:
      return "ScalarList";
    case Input::Other:
      break;
  }
  return "";
}

using Shapes = Arguments<0xffff>;

void add_extents(Shapes& shapes, std::span<const Value> values, Tensor::Extents (Tensor::*extents)() const) {
  for (const Value& value : values) {
    shapes.begin_list();
    const Input input = classify(value);
    if (input == Input::Tensor) {
      for (const std::int64_t extent : (value.tensor().*extents)()) shapes.value(extent);
    } else if (input == Input::TensorList) {
      add_extents(shapes, value.list(), extents);
    }
    shapes.end_list();
  }
}

[[gnu::noinline]] wire::Id describe(Recorder& recorder, std::span<const Value> inputs, std::uint64_t hash) {
  const Borrowed<Shapes> storage;
  if (!storage) return 0;
  Shapes& shapes = *storage;
  add_extents(shapes.key(wire::argument::kInputDims).begin_list(), inputs, &Tensor::sizes);
  shapes.end_list().key(wire::argument::kInputTypes).begin_list();
  for (const Value& value : inputs) shapes.value(type_name(value));
  add_extents(shapes.end_list().key(wire::argument::kInputStrides).begin_list(), inputs, &Tensor::strides);
  return recorder->define(wire::Definition::Arguments, hash, shapes.end_list().bytes());
}

}  // namespace

wire::Id define_shapes(Recorder& recorder, const RecordFunction& call) {
  const auto inputs = call.inputs();
  if (inputs.empty()) return 0;
  const std::uint64_t hash = hash_inputs(inputs);
  const wire::Id id = recorder->find(wire::Definition::Arguments, hash);
  return id != 0 ? id : describe(recorder, inputs, hash);
}

}  // namespace kerntap::interpose::torch
