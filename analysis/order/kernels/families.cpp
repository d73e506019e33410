#include "analysis/order/kernels/families.h"

#include <algorithm>
#include <array>

#include "analysis/core/text/text.h"

namespace memguard {
namespace {

using Types = std::span<const std::string>;
using Parameters = std::span<const Parameter>;
constexpr size_t kNone = std::string_view::npos;

// "BinaryFunctor" of "at::native::BinaryFunctor<float, ...>".
std::string_view template_name(std::string_view type) {
  type = type.substr(0, type.find('<'));
  return type.substr(type.find_last_of(": ") + 1);
}

// A size of 0 is not known, and then only the first byte of each element counts.
ArgumentSlot slot_at(size_t parameter, size_t within, Role role, uint8_t element) {
  return {static_cast<uint16_t>(parameter), static_cast<uint16_t>(within), role,
          std::max<uint8_t>(element, 1), element == 0};
}

// An array of pointers: the output, and then the inputs.
std::vector<ArgumentSlot> operands_at(size_t parameter, size_t within, std::span<const uint8_t> elements) {
  std::vector<ArgumentSlot> slots;
  for (size_t i = 0; i < elements.size(); ++i)
    slots.push_back(
        slot_at(parameter, within + i * sizeof(Address), i == 0 ? Role::write : Role::read, elements[i]));
  return slots;
}

// A lambda's name has the types of its inputs, but not that of its result.
std::vector<uint8_t> elements_of_lambda(std::string_view lambda) {
  std::vector<uint8_t> sizes = {0};
  for (const std::string& input : last_bracketed(lambda.substr(0, lambda.rfind(')') + 1)))
    sizes.push_back(size_of_number(input));
  const std::string_view home = lambda.substr(0, lambda.find("::{lambda"));
  if (has_any(home, {"float16_copy_kernel"})) {
    sizes[0] = 2;
  } else if (has_any(home, {"direct_copy_kernel",
                            "clamp",
                            "threshold_kernel",
                            "Gelu",
                            "silu_",
                            "elu_",
                            "sigmoid_",
                            "tanh_",
                            "softplus_",
                            "neg_kernel",
                            "::exp_kernel",
                            "log_kernel",
                            "sqrt_kernel",
                            "sin_kernel",
                            "cos_kernel",
                            "reciprocal_kernel",
                            "pow_tensor",
                            "addcmul",
                            "addcdiv",
                            "lerp_",
                            "where_kernel",
                            "masked_fill_kernel"})) {
    sizes[0] = *std::ranges::max_element(sizes);
  }
  return sizes;
}

// Of the output and each input of an elementwise functor.
std::vector<uint8_t> elements_of(std::string_view functor, size_t operands) {
  const std::string_view name = template_name(functor);
  std::vector<uint8_t> of;
  for (const std::string& type : last_bracketed(functor)) of.push_back(size_of_number(type));
  std::vector<uint8_t> sizes;
  if (functor.ends_with('}')) {
    sizes = elements_of_lambda(functor);
  } else if (of.size() == 1 && (name.starts_with("CUDAFunctor") || name == "FillFunctor")) {
    sizes.assign(operands, of[0]);
  } else if (of.size() == 1 && name == "CompareFunctor") {
    sizes = {1, of[0], of[0]};
  } else if (of.size() == 4 && name == "BinaryFunctor") {
    sizes = {of[2], of[0], of[1]};
  } else if (of.size() == 4 && (name == "AUnaryFunctor" || name == "BUnaryFunctor")) {
    sizes = {of[2], of[name == "AUnaryFunctor" ? 1 : 0]};
  }
  return sizes.size() == operands ? sizes : std::vector<uint8_t>(operands);
}

// (int count, functor, array<char*, N>, ...). The unrolled form may also convert what it loads and stores.
std::optional<Family> dense(Types types, Parameters parameters) {
  if ((types.size() != 3 && types.size() != 7) || types[0] != "int" || !has_any(types[2], {"rray<char*, "}))
    return std::nullopt;
  const bool unrolled = types.size() == 7;
  if (unrolled && !(types[3].starts_with("TrivialOffset") && types[4].starts_with("TrivialOffset")))
    return std::nullopt;
  const bool converts = unrolled && !(types[5].ends_with("WithoutCast") && types[6].ends_with("WithoutCast"));
  const size_t operands = parameters[2].size / sizeof(Address);
  if (parse_number(trimmed(types[2].substr(types[2].find(", ") + 2, 1))) != operands) return std::nullopt;
  return Family{operands_at(2, 0, elements_of(converts ? "" : types[1], operands)),
                types.size(),
                {Form::Count::first_parameter}};
}

// (int count, lambda), where the lambda has the strides of each operand, the operands, and the functor.
std::optional<Family> strided(Types types, Parameters parameters) {
  constexpr size_t kSizes = 304;
  constexpr size_t kStrides = 100;
  constexpr size_t kLargestFunctor = 64;
  if (types.size() != 2 || template_name(types[1]) != "gpu_kernel_impl_nocast") return std::nullopt;
  for (size_t operands = 1; operands <= 4; ++operands) {
    const size_t at = (kSizes + operands * kStrides + 7) / 8 * 8;
    if (parameters[1].size - (at + operands * sizeof(Address)) <= kLargestFunctor)
      return Family{operands_at(1, at, std::vector<uint8_t>(operands)), 2};
  }
  return std::nullopt;
}

// (ReduceOp), whose last 64 bytes begin with the source, two destinations and three pointers to scratch
// memory. Most use only the first destination.
std::optional<Family> reduce(Types types, Parameters parameters) {
  if (types.size() != 1 || template_name(types[0]) != "ReduceOp" ||
      has_any(types[0], {"complex<double>", "::MaxOps<", "::MinOps<", "::MinMaxOps<", "::WelfordOps<"}) ||
      parameters[0].size < 1040 || parameters[0].size > 1120)
    return std::nullopt;
  const size_t at = parameters[0].size - 64;
  Family family{{slot_at(0, at + sizeof(Address), Role::write, 0), slot_at(0, at, Role::read, 0)}, 1};
  for (const size_t scratch : {3, 4, 5})
    family.slots.push_back(slot_at(0, at + scratch * sizeof(Address), Role::large_struct, 1));
  return family;
}

// (metadata, functor<T, ..., lists, lists read, list written>, ...). The metadata has the lists, their
// tensors' sizes, perhaps a scalar for each, and each block's tensor and chunk.
std::optional<Family> foreach (Types types, Parameters parameters) {
  constexpr std::array<size_t, 5> kLengths = {110, 64, 48, 36, 30};
  constexpr size_t kLengthWithScalars = 96;
  constexpr size_t kBlockBytes = 320 * 5;
  if (types.size() < 2) return std::nullopt;
  const std::string_view metadata = template_name(types[0]);
  const std::string_view functor = template_name(types[1]);
  const std::vector<std::string> shape = last_bracketed(types[0]);
  const std::vector<std::string> of = last_bracketed(types[1]);
  const size_t lists = shape.empty() ? 0 : parse_number(shape.back()).value_or(0);
  if (lists - 1 >= kLengths.size() || of.empty()) return std::nullopt;

  const bool fused = metadata == "FusedOptimizerTensorListMetadata";
  const bool scalars = metadata == "TensorListScalarListMetadata";
  const size_t shorter = std::min(kLengths[lists - 1], kLengthWithScalars);
  const size_t length = scalars ? shorter : kLengths[lists - 1];
  const size_t sizes_at = lists * length * sizeof(Address);
  const size_t tensors_at = sizes_at + length * sizeof(int64_t) +
                            shorter * (fused     ? sizeof(Address)
                                       : scalars ? size_of_number(shape[0])
                                                 : 0);
  if (parameters[0].size != tensors_at + kBlockBytes + (scalars ? 0 : 8)) return std::nullopt;

  const bool only_reads = functor == "LpNormFunctor";
  const bool familiar = functor.starts_with("BinaryOp") || functor.starts_with("TernaryOp") ||
                        has_any(functor, {"UnaryOpFunctor", "PointwiseOpScalarFunctor",
                                          "PointwiseOpScalarListFunctor", "ZeroFunctor", "CopyFunctor"});
  const bool steps = fused && has_any(functor, {"FusedAdamMathFunctor", "FusedSgdMathFunctor"});
  if (!steps && (fused || !(only_reads || familiar) || of.size() < 4)) return std::nullopt;
  const size_t written = only_reads ? lists : steps ? 0 : parse_number(of.back()).value_or(lists);
  Family family{.parameters = 2,
                .form = {Form::Count::tensor_lists, static_cast<uint16_t>(length),
                         static_cast<uint16_t>(sizes_at), static_cast<uint16_t>(tensors_at)}};
  for (size_t list = 0; list < lists; ++list) {
    const bool own_type = (functor == "CopyFunctor" && list == 0) || (steps && list != 0);
    const uint8_t element = !own_type ? size_of_number(of[0]) : steps ? 0 : size_of_number(of[1]);
    family.slots.push_back(
        slot_at(0, list * length * sizeof(Address), list == written ? Role::write : Role::read, element));
  }
  return family;
}

// (output, metadata<element, index, inputs, inputs with strides>, ...). The metadata has the inputs, and then
// their offsets, lengths and sizes.
std::optional<Family> cat(Types types, Parameters parameters) {
  if (types.size() != 5 || template_name(types[1]) != "CatArrInputTensorMetadata") return std::nullopt;
  const std::vector<std::string> of = last_bracketed(types[1]);
  if (of.size() != 4 || of[1] != "unsigned int") return std::nullopt;
  const size_t inputs = parse_number(of[2]).value_or(0);
  const size_t with_strides = parse_number(of[3]).value_or(0);
  if (parameters[1].size != 21 * inputs + 32 * with_strides) return std::nullopt;
  const std::vector<std::string> opaque = last_bracketed(of[0]);
  const size_t element = template_name(of[0]) == "OpaqueType" && opaque.size() == 1
                             ? parse_number(opaque[0].substr(0, opaque[0].find('u'))).value_or(0)
                             : size_of_number(of[0]);
  return Family{{slot_at(0, 0, Role::write, 0), slot_at(1, 0, Role::read, with_strides == 1 ? element : 0)},
                types.size(),
                {Form::Count::cat_inputs, static_cast<uint16_t>(inputs), static_cast<uint16_t>(16 * inputs)}};
}

// cupy_add__float32_float_float32: arrays and scalars, of which the last is an output, and then an indexer.
std::optional<Family> cupy_ufunc(std::string_view name, Parameters parameters) {
  const size_t mark = name.rfind("__");
  if (!name.starts_with("cupy_") || mark == kNone ||
      has_any(name, {"_where_", "scatter", "_divmod_", "_frexp_", "_modf_"}))
    return std::nullopt;
  const std::vector<std::string_view> dtypes = split(name.substr(mark + 2), '_');
  if (dtypes.size() + 1 != parameters.size() || parameters[dtypes.size() - 1].size < kCupyVector)
    return std::nullopt;
  Family family{.parameters = parameters.size(), .form = {Form::Count::cupy_arrays}};
  for (size_t i = 0; i < dtypes.size(); ++i) {
    const size_t digits = std::min(dtypes[i].find_first_of("0123456789"), dtypes[i].size());
    const size_t element = dtypes[i] == "bool" ? 1 : parse_number(dtypes[i].substr(digits)).value_or(0) / 8;
    if (parameters[i].size < kCupyVector) continue;
    family.slots.push_back(slot_at(i, 0, i + 1 == dtypes.size() ? Role::write : Role::read, element));
    family.slots.back().at_least = true;
  }
  return family;
}

}  // namespace

std::optional<Family> family_of(std::string_view name, Types types, Parameters parameters) {
  if (!name.starts_with("void at::native::")) return cupy_ufunc(name, parameters);
  // Their lambdas have pointers of their own.
  if (has_any(name, {"masked_scatter", "_amp_non_finite", "_flatten_indices", "_sparse"}))
    return std::nullopt;
  const std::string_view kernel = template_name(name);
  if (kernel == "vectorized_elementwise_kernel" || kernel == "unrolled_elementwise_kernel")
    return dense(types, parameters);
  if (kernel == "elementwise_kernel") return strided(types, parameters);
  if (kernel == "reduce_kernel") return reduce(types, parameters);
  if (kernel == "multi_tensor_apply_kernel") return foreach (types, parameters);
  return kernel.starts_with("CatArrayBatchedCopy") ? cat(types, parameters) : std::nullopt;
}

std::vector<std::string> last_bracketed(std::string_view text) {
  std::vector<std::string> items;
  if (!text.ends_with(')') && !text.ends_with('>')) return items;
  size_t end = text.size() - 1;
  int depth = 0;
  for (size_t at = end; at-- > 0 && depth >= 0;) {
    depth += static_cast<int>(text[at] == ')' || text[at] == '>') -
             static_cast<int>(text[at] == '(' || text[at] == '<');
    if (depth > 0 || (depth == 0 && text[at] != ',')) continue;
    if (at + 1 != end) items.emplace(items.begin(), trimmed(text.substr(at + 1, end - at - 1)));
    end = at;
  }
  return items;
}

uint8_t size_of_number(std::string_view type) {
  constexpr auto kSizes = std::to_array<std::pair<std::string_view, uint8_t>>({{"bool", 1},
                                                                               {"char", 1},
                                                                               {"short", 2},
                                                                               {"int", 4},
                                                                               {"long", 8},
                                                                               {"long long", 8},
                                                                               {"__int128", 16},
                                                                               {"float", 4},
                                                                               {"double", 8},
                                                                               {"c10::Half", 2},
                                                                               {"c10::BFloat16", 2},
                                                                               {"c10::complex<c10::Half>", 4},
                                                                               {"c10::complex<float>", 8},
                                                                               {"c10::complex<double>", 16},
                                                                               {"float2", 8},
                                                                               {"float4", 16},
                                                                               {"double2", 16},
                                                                               {"int2", 8},
                                                                               {"int4", 16},
                                                                               {"uint2", 8},
                                                                               {"uint4", 16}});
  for (const std::string_view sign : {"unsigned ", "signed "}) {
    if (type.starts_with(sign)) type.remove_prefix(sign.size());
  }
  const auto* found = std::ranges::find(kSizes, type, &std::pair<std::string_view, uint8_t>::first);
  return found != kSizes.end() ? found->second : type.starts_with("c10::Float8_") ? 1 : 0;
}

}  // namespace memguard
