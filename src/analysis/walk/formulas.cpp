#include "analysis/walk/formulas.hpp"

#include <algorithm>
#include <cmath>

namespace kerntap::analysis {
namespace {

constexpr double kAlignment = 16;  // bytes
constexpr double kLargestCost = 1e24;
constexpr std::size_t kAbsent = 99;  // in place of an input's index

using Result = std::optional<Cost>;

// What the two indices and the number mean is up to the function.
struct Formula {
  std::string_view name;  // without "aten::", and without the "_" of an operator that works in place
  Result (*compute)(const Operands&, const Formula&);
  std::size_t index = 0;
  std::size_t other_index = kAbsent;
  double flops_per_element = 0;
};

double bytes_of(const std::optional<Tensor>& tensor) { return tensor ? tensor->bytes() : 0; }

// Libraries load whole rows of 16 bytes, in whichever dimension is contiguous.
std::int64_t unaligned_row(const Tensor& a, const Tensor& b) {
  const auto row = [](const Tensor& matrix) {
    const bool is_transposed = matrix.has_strides && matrix.strides[matrix.rank - 1] > 1;
    return matrix.from_end(is_transposed ? 2 : 1);
  };
  for (const double length : {row(a), row(b), b.from_end(1)}) {
    // A short row cannot be padded for little.
    if (length >= 64 && length < 1e15 && std::fmod(length * a.element_bytes, kAlignment) != 0)
      return std::llround(length);
  }
  return 0;
}

// `index`: the first factor. `other_index`: the bias. A vector is a matrix of one row or one column.
Result product(const Operands& in, const Formula& formula) {
  const auto a = in.tensor(formula.index);
  const auto b = in.tensor(formula.index + 1);
  if (!a || !b || a->rank == 0 || a->rank > 3 || b->rank == 0 || b->rank > a->rank) return {};
  const double inner = a->from_end(1);
  if (inner != b->from_end(b->rank == 1 ? 1 : 2)) return {};
  const double rows = a->rank == 1 ? 1 : a->from_end(2);
  const double columns = b->rank == 1 ? 1 : b->from_end(1);
  const double batch = a->rank == 3 ? a->sizes[0] : 1;
  const double outputs = (formula.name == "addbmm" ? 1 : batch) * rows * columns;
  const bool ignores_bias = formula.other_index == 0 && in.number(3) == 0;  // beta
  const auto bias = ignores_bias ? std::nullopt : in.tensor(formula.other_index);
  // Products of 8-bit factors give 32-bit integers, or as a rule 16-bit floats.
  const double output_bytes = a->precision == Precision::Int8 ? 4 : std::max(a->element_bytes, 2.0);
  return Cost{2 * batch * rows * columns * inner + (bias ? outputs : 0),
              a->bytes() + b->bytes() + bytes_of(bias) + outputs * output_bytes, a->precision, true,
              b->rank > 1 ? unaligned_row(*a, *b) : 0};
}

Result convolution(const Operands& in, const Formula& /*formula*/) {
  const auto input = in.tensor(0);
  const auto weight = in.tensor(1);
  const auto bias = in.tensor(2);
  const auto transposed = in.number(6);
  const auto groups = in.number(8);
  if (!input || !weight || !transposed || !groups || input->rank < 3 || input->rank != weight->rank)
    return {};
  const std::array lists = {in.numbers(3), in.numbers(4), in.numbers(5), in.numbers(7)};
  double positions = 1;
  for (std::size_t dim = 2; dim < input->rank; ++dim) {
    if (lists[0].empty() || lists[1].empty() || lists[2].empty()) return {};
    const auto at = [&](const std::vector<double>& list) {
      return list.empty() ? 0 : list[std::min(dim - 2, list.size() - 1)];
    };
    const double stride = at(lists[0]);
    const double reach = at(lists[2]) * (weight->sizes[dim] - 1) + 1 - 2 * at(lists[1]);
    positions *= *transposed != 0 ? (input->sizes[dim] - 1) * stride + reach + at(lists[3])
                                  : std::floor((input->sizes[dim] - reach) / stride) + 1;
  }
  const double batch = input->sizes[0];
  const double outputs =
      batch * positions * (*transposed != 0 ? weight->sizes[1] * *groups : weight->sizes[0]);
  return Cost{2 * batch * (*transposed != 0 ? input->elements(2) : positions) * weight->elements() +
                  (bias ? outputs : 0),
              input->bytes() + weight->bytes() + bytes_of(bias) + outputs * input->element_bytes,
              input->precision, true};
}

// The gradients of the input and of the weight each cost as much as the forward pass.
Result convolution_backward(const Operands& in, const Formula& /*formula*/) {
  const auto gradient = in.tensor(0);
  const auto input = in.tensor(1);
  const auto weight = in.tensor(2);
  const auto transposed = in.number(7);
  const std::vector<double> wanted = in.numbers(10);
  if (!gradient || !input || !weight || !transposed || wanted.size() != 3 || input->rank < 3) return {};
  const double forward =
      2 * input->sizes[0] * (*transposed != 0 ? input : gradient)->elements(2) * weight->elements();
  const double passes = wanted[0] + wanted[1];
  return Cost{passes * forward + wanted[2] * gradient->elements(),
              gradient->bytes() + passes * (input->bytes() + weight->bytes()), input->precision, true};
}

// `index`: the query, which is 1 in the backward pass. `other_index`: is_causal.
Result attention(const Operands& in, const Formula& formula) {
  const auto query = in.tensor(formula.index);
  const auto key = in.tensor(formula.index + 1);
  const auto value = in.tensor(formula.index + 2);
  // Later releases add arguments, and an overload for quantised tensors moves them.
  const auto causal = in.number(formula.other_index);
  if (!query || !key || !value || !causal || query->rank != 4 || key->rank != 4 || value->rank != 4)
    return {};
  const bool has_heads_first = formula.name.starts_with("_scaled");
  const double queries = query->sizes[has_heads_first ? 2 : 1];
  const double keys = key->sizes[has_heads_first ? 2 : 1];
  const double rows = query->sizes[0] * query->sizes[1] * query->sizes[2];
  double seen = keys;  // by a query, on average
  if (*causal != 0 && queries != keys && !has_heads_first) return {};
  if (*causal != 0) seen = queries <= keys ? queries / 2 : keys - keys * keys / (2 * queries);
  const double key_size = query->from_end(1);
  const double value_size = value->from_end(1);
  const double bytes =
      query->bytes() + key->bytes() + value->bytes() + rows * value_size * query->element_bytes;
  // The backward pass works the scores out again, and then takes four gradients.
  if (formula.index == 1)
    return Cost{std::round(2 * rows * seen * (3 * key_size + 2 * value_size)), 2 * bytes, query->precision,
                true};
  return Cost{std::round(2 * rows * seen * (key_size + value_size)), bytes, query->precision, true};
}

// The first `index` inputs are broadcast to one result. `other_index`: the bytes of a result's element, where
// the inputs' types do not settle them.
Result each_element(const Operands& in, const Formula& formula) {
  Tensor result;
  result.sizes.fill(1);
  result.rank = Tensor::kMostDims;
  double bytes = 0;
  std::tuple<bool, bool, double> widest{};  // a scalar does not widen a tensor, nor an integer a float
  for (std::size_t index = 0; index < formula.index; ++index) {
    const auto tensor = in.tensor(index);
    if (!tensor && in.is_odd_tensor(index)) return {};
    if (!tensor) continue;
    bytes += tensor->bytes();
    for (std::size_t place = 1; place <= tensor->rank; ++place) {
      if (tensor->from_end(place) != 1) result.sizes[result.rank - place] = tensor->from_end(place);
    }
    const std::tuple width(tensor->rank != 0, tensor->precision < Precision::Int8, tensor->element_bytes);
    if (width <= widest) continue;
    widest = width;
    result.element_bytes = tensor->element_bytes;
    result.precision = tensor->precision;
  }
  if (result.element_bytes == 0) return {};
  if (formula.other_index != kAbsent) result.element_bytes = static_cast<double>(formula.other_index);
  return Cost{formula.flops_per_element * result.elements(), bytes + result.bytes(), result.precision};
}

// A norm or the like: it reads the first `index` inputs, and writes a tensor like the first. The parameters
// and the statistics are far smaller, and left out.
Result like_first(const Operands& in, const Formula& formula) {
  const auto first = in.tensor(0);
  if (!first) return {};
  double bytes = first->elements() * first->element_bytes;
  for (std::size_t index = 0; index < formula.index; ++index) bytes += bytes_of(in.tensor(index));
  return Cost{formula.flops_per_element * first->elements(), bytes, first->precision};
}

Result reduction(const Operands& in, const Formula& formula) {
  const auto input = in.tensor(0);
  if (!input || (in.size() > 3 && !in.has_values())) return {};
  Tensor result = *input;
  const std::vector<double> dims = in.size() > 3 ? in.numbers(formula.index) : std::vector<double>{};
  const auto rank = static_cast<double>(input->rank);
  for (const double dim : dims) {
    if (dim >= -rank && dim < rank) result.sizes[static_cast<std::size_t>(dim < 0 ? dim + rank : dim)] = 1;
  }
  return Cost{formula.flops_per_element * input->elements(),
              input->bytes() + (dims.empty() ? 1 : result.elements()) * input->element_bytes,
              input->precision};
}

Result copy(const Operands& in, const Formula& /*formula*/) {
  const auto to = in.tensor(0);
  const auto from = in.tensor(1);
  if (!to || !from) return {};
  return Cost{0, to->bytes() + from->bytes(), to->precision};
}

Result embedding(const Operands& in, const Formula& /*formula*/) {
  const auto table = in.tensor(0);
  const auto indices = in.tensor(1);
  if (!table || !indices || table->rank != 2) return {};
  return Cost{0, indices->bytes() + 2 * indices->elements() * table->sizes[1] * table->element_bytes,
              table->precision};
}

constexpr Formula elementwise(std::string_view name, std::size_t inputs, double flops = 1) {
  return {name, each_element, inputs, kAbsent, flops};
}
constexpr Formula comparison(std::string_view name) { return {name, each_element, 2, 1, 1}; }
constexpr Formula norm(std::string_view name, std::size_t inputs, double flops) {
  return {name, like_first, inputs, kAbsent, flops};
}

// Only operators that do the work themselves are listed: aten::linear and aten::matmul call one of these.
constexpr auto kFormulas = std::to_array<Formula>({
    {"", nullptr},
    {"mm", product},
    {"bmm", product},
    {"mv", product},
    {"dot", product},
    {"_int_mm", product},
    {"_scaled_mm", product, 0, 4},
    {"addmm", product, 1, 0},
    {"_addmm_activation", product, 1, 0},
    {"addmv", product, 1, 0},
    {"baddbmm", product, 1, 0},
    {"addbmm", product, 1, 0},

    {"convolution", convolution},
    {"_convolution", convolution},
    {"convolution_backward", convolution_backward},

    {"_scaled_dot_product_flash_attention", attention, 0, 4},
    {"_scaled_dot_product_flash_attention_for_cpu", attention, 0, 4},
    {"_scaled_dot_product_efficient_attention", attention, 0, 6},
    {"_scaled_dot_product_cudnn_attention", attention, 0, 6},
    {"_flash_attention_forward", attention, 0, 8},
    {"_scaled_dot_product_flash_attention_backward", attention, 1, 11},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", attention, 1, 7},
    {"_scaled_dot_product_efficient_attention_backward", attention, 1, 11},
    {"_scaled_dot_product_cudnn_attention_backward", attention, 1, 14},
    {"_flash_attention_backward", attention, 1, 11},

    norm("native_layer_norm", 1, 7),
    norm("native_group_norm", 1, 7),
    norm("native_batch_norm", 1, 7),
    norm("_native_batch_norm_legit", 1, 7),
    norm("cudnn_batch_norm", 1, 7),
    norm("miopen_batch_norm", 1, 7),
    norm("_fused_rms_norm", 1, 4),
    norm("_softmax", 1, 5),
    norm("_log_softmax", 1, 5),
    norm("native_layer_norm_backward", 2, 13),
    norm("native_group_norm_backward", 2, 13),
    norm("native_batch_norm_backward", 2, 13),
    norm("cudnn_batch_norm_backward", 2, 13),
    norm("miopen_batch_norm_backward", 2, 13),
    norm("_fused_rms_norm_backward", 2, 9),
    norm("_softmax_backward_data", 2, 4),
    norm("_log_softmax_backward_data", 2, 4),

    elementwise("add", 2),
    elementwise("sub", 2),
    elementwise("rsub", 2),
    elementwise("mul", 2),
    elementwise("div", 2),
    elementwise("pow", 2),
    elementwise("maximum", 2),
    elementwise("minimum", 2),
    elementwise("neg", 1),
    elementwise("abs", 1),
    elementwise("reciprocal", 1),
    elementwise("sqrt", 1),
    elementwise("rsqrt", 1),
    elementwise("exp", 1),
    elementwise("log", 1),
    elementwise("sin", 1),
    elementwise("cos", 1),
    elementwise("erf", 1),
    elementwise("tanh", 1),
    elementwise("relu", 1),
    elementwise("clamp_min", 1),
    elementwise("clamp", 1, 2),
    elementwise("hardtanh", 1, 2),
    elementwise("leaky_relu", 1, 2),
    elementwise("native_dropout", 1, 2),
    elementwise("sigmoid", 1, 4),
    elementwise("silu", 1, 4),
    elementwise("gelu", 1, 5),
    elementwise("lerp", 3, 3),
    elementwise("addcmul", 3, 3),
    elementwise("addcdiv", 3, 3),
    elementwise("where", 3, 0),
    elementwise("masked_fill", 2, 0),
    elementwise("threshold_backward", 2),
    elementwise("hardtanh_backward", 2, 2),
    elementwise("leaky_relu_backward", 2, 2),
    elementwise("native_dropout_backward", 2, 2),
    elementwise("tanh_backward", 2, 3),
    elementwise("sigmoid_backward", 2, 3),
    elementwise("silu_backward", 2, 9),
    elementwise("gelu_backward", 2, 11),
    comparison("eq"),
    comparison("ne"),
    comparison("lt"),
    comparison("le"),
    comparison("gt"),
    comparison("ge"),

    {"sum", reduction, 1, kAbsent, 1},
    {"mean", reduction, 1, kAbsent, 1},
    {"linalg_vector_norm", reduction, 2, kAbsent, 2},
    {"copy", copy},
    {"fill", like_first},
    {"zero", like_first},
    {"embedding", embedding},
});

}  // namespace

FormulaId formula_for(std::string_view operator_name) {
  constexpr std::string_view kLibrary = "aten::";
  if (!operator_name.starts_with(kLibrary)) return 0;
  operator_name.remove_prefix(kLibrary.size());
  if (operator_name.ends_with('_')) operator_name.remove_suffix(1);
  const auto* found = std::ranges::find(kFormulas, operator_name, &Formula::name);
  return static_cast<FormulaId>(found == kFormulas.end() ? 0 : found - kFormulas.begin());
}

std::optional<Cost> cost_of(FormulaId formula, const trace::Inputs& inputs) {
  if (formula == 0 || inputs.dims == nullptr) return {};
  const Result cost = kFormulas[formula].compute(Operands(inputs), kFormulas[formula]);
  const auto is_sane = [](double number) { return number >= 0 && number < kLargestCost; };
  return cost && is_sane(cost->flops) && is_sane(cost->bytes) ? cost : std::nullopt;
}

}  // namespace kerntap::analysis
