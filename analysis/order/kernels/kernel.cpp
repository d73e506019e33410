#include "analysis/order/kernels/kernel.h"

#include <algorithm>
#include <array>

#include "analysis/core/binaries/binary.h"
#include "analysis/core/stack.h"
#include "analysis/core/text/kernel_names.h"
#include "analysis/core/text/text.h"
#include "analysis/order/kernels/families.h"

namespace memguard {
namespace {

constexpr size_t kSmallStruct = 32;

// Such a struct has no pointer, and its code sets only as many of its places as the tensor has dimensions.
bool holds_only_sizes(std::string_view type) {
  const std::string_view name = type.substr(0, std::min(type.find('<'), type.size()) + 1);
  return type.find('*') == std::string_view::npos &&
         has_any(name, {"Stride", "Shape", "Offset", "Divider", "Dims", "std::array<", "::Array<"});
}

bool is_pointer(std::string_view type) { return type.ends_with('*') || type.ends_with("* restrict"); }

Maker maker_by_name(std::string_view name) {
  if (name.starts_with("ncclDevKernel") || name.starts_with("ncclKernel")) return Maker::vendor;
  const std::string plain = function_text({.module = "kernel", .function = std::string(name)});
  for (const std::string_view prefix : {"at::", "at_cuda_detail::", "cupy_", "triton_poi_fused",
                                        "triton_red_fused", "triton_per_fused", "triton_tem_fused"}) {
    if (plain.starts_with(prefix)) return Maker::framework;
  }
  return Maker::program;
}

}  // namespace

Kernel::Kernel(std::string_view symbol, std::span<const Parameter> parameters, Maker maker, bool is_tritons)
    : name_(demangled(symbol)), parameters_(parameters.begin(), parameters.end()) {
  maker_ = std::max(maker, maker_by_name(name_));
  // Triton appends up to two pointers to scratch memory, and each of Numba's arrays begins with two nulls.
  if (is_tritons || name_.starts_with("triton_"))
    usual_nulls_from_ = static_cast<uint16_t>(std::max<size_t>(parameters.size(), 2) - 2);
  if (has_any(name_, {", aligned>"})) usual_nulls_from_ = 0;
  has_layout_ = !parameters.empty() || name_.ends_with("()");
  if (name_.ends_with(')')) types_ = last_bracketed(name_);
  if (types_.size() != parameters.size()) types_.clear();

  size_t untouched = 0;
  if (std::optional<Family> family = family_of(name_, types_, parameters)) {
    slots_ = std::move(family->slots);
    form_ = family->form;
    untouched = family->parameters;
  }
  const size_t known = slots_.size();
  // A collective's call names its buffers, and its kernel's arguments have leftovers of earlier calls.
  const bool collective = name_.starts_with("nccl");
  for (size_t i = untouched; i < parameters.size() && !collective; ++i) add_by_type(i);
  is_known_ = untouched != 0 && slots_.size() == known && !has_structs_;
  takes_no_address_ = has_layout_ && slots_.empty() && !has_structs_ && !collective;
  has_lists_ =
      has_lists_ || !has_layout_ || slots_.size() > kFewSlots || form_.count > Form::Count::first_parameter;
  may_be_opaque_ = maker_ == Maker::program && !takes_no_address_;
  may_write_unseen_ = !is_known_ && !takes_no_address_;
  for (size_t i = 0; i < slots_.size(); ++i) slots_[i] = slots_[i].completed(i);
}

// A struct that holds a pointer has a pointer's alignment. Large ones are read only to tell what a kernel
// may be waiting for, which a built-in kernel never does.
void Kernel::add_by_type(size_t index) {
  const Parameter& parameter = parameters_[index];
  const std::string_view type = types_.empty() ? "" : std::string_view(types_[index]);
  if (parameter.offset % sizeof(Address) != 0 || parameter.size % sizeof(Address) != 0 ||
      parameter.size > UINT16_MAX || size_of_number(type) != 0 || holds_only_sizes(type))
    return;
  ArgumentSlot slot{.parameter = static_cast<uint16_t>(index)};
  if (parameter.size == sizeof(Address) && (type.empty() || is_pointer(type))) {
    slot.role = type.substr(0, type.rfind('*')).ends_with(" const") ? Role::const_pointer : Role::pointer;
    slot.may_be_end = index != 0 && !type.empty() && type == types_[index - 1];
    return slots_.push_back(slot);
  }
  has_structs_ = true;
  slot.role = parameter.size <= kSmallStruct ? Role::small_struct : Role::large_struct;
  if (slot.role == Role::large_struct && maker_ != Maker::program) return;
  has_lists_ = has_lists_ || slot.role == Role::large_struct;
  for (; slot.within < parameter.size; slot.within += sizeof(Address)) {
    slot.may_be_end = slot.within != 0;
    slots_.push_back(slot);
  }
}

std::vector<const void*> Kernel::unpack(std::span<const std::byte> packed) const {
  std::vector<const void*> listed;
  listed.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) {
    if (parameter.offset + parameter.size > packed.size()) return {};
    listed.push_back(&packed[parameter.offset]);
  }
  return listed;
}

void Kernel::read(const LaunchValues& values, std::vector<KernelArgument>& arguments) const {
  arguments.clear();
  if (values.listed != nullptr) return read_listed(values, arguments);
  const std::vector<const void*> listed = unpack(values.packed);
  if (!listed.empty()) read_listed({listed.data(), {}, values.grid_x, values.grid_y}, arguments);
}

void Kernel::each_parameter(const LaunchValues& values,
                            FunctionRef<void(uint16_t, std::span<const std::byte>)> visit) const {
  const std::vector<const void*> unpacked =
      values.listed == nullptr ? unpack(values.packed) : std::vector<const void*>();
  const void* const* listed = unpacked.empty() ? values.listed : unpacked.data();
  for (size_t i = 0; listed != nullptr && i < parameters_.size() && listed[i] != nullptr; ++i)
    visit(static_cast<uint16_t>(i), {static_cast<const std::byte*>(listed[i]), parameters_[i].size});
}

// Only the places that this launch uses count: the others hold leftovers.
void Kernel::read_listed(const LaunchValues& values, std::vector<KernelArgument>& arguments) const {
  constexpr unsigned kMostBlocks = 320;  // of a foreach kernel
  using Count = Form::Count;
  for (const ArgumentSlot& slot : slots_) {
    const void* parameter = values.listed[slot.parameter];
    if (parameter == nullptr) return;
    const auto one = [&](size_t index, Size count) {
      if (count != 0)
        arguments.push_back({value_at<Address>(parameter, slot.within + index * sizeof(Address)),
                             count * slot.element, slot.number});
    };
    if (slot.role == Role::large_struct) {
      const auto word = value_at<Address>(parameter, slot.within);
      if (word > UINT32_MAX && word < kHighestPointer) one(0, 1);
    } else if (form_.count == Count::tensor_lists && slot.parameter == 0) {
      const size_t last = values.grid_x - 1 < kMostBlocks
                              ? value_at<uint8_t>(parameter, form_.tensors_at + values.grid_x - 1)
                              : SIZE_MAX;
      for (size_t i = 0; i <= last && last < form_.length; ++i)
        one(i, value_at<uint64_t>(parameter, form_.sizes_at + i * sizeof(uint64_t)));
    } else if (form_.count == Count::cat_inputs && slot.parameter == 1) {
      for (size_t i = 0; i < values.grid_y && values.grid_y <= form_.length; ++i) {
        const auto count = value_at<uint32_t>(parameter, form_.sizes_at + i * sizeof(uint32_t));
        one(i, slot.at_least ? std::min<Size>(count, 1) : count);
      }
    } else if (form_.count == Count::cupy_arrays && parameters_[slot.parameter].size == kCupyVector) {
      const bool dense = value_at<Size>(parameter, 3 * sizeof(Size)) == slot.element;
      one(0, dense ? value_at<Size>(parameter, sizeof(Size)) : 1);
    } else if (form_.count == Count::first_parameter) {
      arguments.push_back({value_at<Address>(parameter, slot.within),
                           elements_of(values.listed) * slot.element, slot.number});
    } else {
      one(0, 1);
    }
  }
}

std::string Kernel::short_name() const {
  const std::string text = function_text({.module = "kernel", .function = name_});
  const std::string operation = operation_of(name_);
  if (!operation.empty()) return operation + " (PyTorch)";
  return !text.empty() ? text : name_.empty() ? "<unnamed>" : name_;
}

std::string Kernel::place_text(uint16_t parameter, uint16_t within) const {
  constexpr size_t kLongestType = 48;
  const bool typed = !types_.empty() && types_[parameter].size() <= kLongestType;
  return concat(within != 0 ? concat("byte ", within, " of ") : "", "parameter ", parameter,
                typed ? " (" + types_[parameter] + ')' : "");
}

}  // namespace memguard
