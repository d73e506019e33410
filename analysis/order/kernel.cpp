#include "analysis/order/kernel.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "analysis/core/binaries/binary.h"
#include "analysis/core/stack.h"
#include "analysis/core/text/text.h"

namespace memguard {
namespace {

// The built-in suppressions of `stale-argument`: parts of kernels' names.
constexpr std::array<std::string_view, 1> kGivenStale = {"getrf"};  // cuSOLVER's

// The items in the brackets that end a demangled name.
std::vector<std::string> parameter_types(std::string_view name) {
  std::vector<std::string> types;
  if (!name.ends_with(')')) return types;
  size_t end = name.size() - 1;
  int depth = 0;
  for (size_t at = end; at-- > 0 && depth >= 0;) {
    depth += static_cast<int>(name[at] == ')' || name[at] == '>') -
             static_cast<int>(name[at] == '(' || name[at] == '<');
    if (depth > 0 || (depth == 0 && name[at] != ',')) continue;
    types.emplace(types.begin(), trimmed(name.substr(at + 1, end - at - 1)));
    end = at;
  }
  return types;
}

// Such a struct has no pointer, and its code sets only as many of its places as the tensor has dimensions.
bool holds_only_sizes(std::string_view type) {
  constexpr std::array<std::string_view, 7> kParts = {"Stride", "Shape",       "Offset",  "Divider",
                                                      "Dims",   "std::array<", "::Array<"};
  const std::string_view name = type.substr(0, std::min(type.find('<'), type.size()) + 1);
  return type.find('*') == std::string_view::npos && std::ranges::any_of(kParts, [&](std::string_view part) {
           return name.find(part) != std::string_view::npos;
         });
}

// A struct that holds a pointer has a pointer's alignment.
size_t words_in(const Parameter& parameter) {
  const bool aligned = parameter.offset % sizeof(Address) == 0 && parameter.size % sizeof(Address) == 0;
  return aligned && parameter.offset + parameter.size <= UINT16_MAX ? parameter.size / sizeof(Address) : 0;
}

// The types, if the name has one for each parameter.
std::vector<std::string> types_in(std::string_view name, size_t count) {
  std::vector<std::string> types = parameter_types(name);
  if (types.size() != count) types.clear();
  return types;
}

size_t words_in(std::span<const Parameter> parameters, const std::vector<std::string>& types, size_t index) {
  return !types.empty() && holds_only_sizes(types[index]) ? 0 : words_in(parameters[index]);
}

size_t words_in(std::span<const Parameter> parameters, const std::vector<std::string>& types) {
  size_t count = 0;
  for (size_t i = 0; i < parameters.size(); ++i) count += words_in(parameters, types, i);
  return count;
}

}  // namespace

Kernel::Kernel(std::string_view symbol, std::span<const Parameter> parameters)
    : name_(demangled(symbol)),
      types_(types_in(name_, parameters.size())),
      slots_(words_in(parameters, types_)),
      has_layout_(!parameters.empty() || name_.ends_with("()")) {
  may_be_given_stale_ = std::any_of(kGivenStale.begin(), kGivenStale.end(), [&](std::string_view part) {
    return name_.find(part) != std::string::npos;
  });
  auto slot = slots_.begin();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    const bool single = parameter.size == sizeof(Address);
    for (size_t word = 0; word < words_in(parameters, types_, i); ++word, ++slot) {
      slot->parameter = static_cast<uint16_t>(i);
      slot->within = static_cast<uint16_t>(word * sizeof(Address));
      slot->small = parameter.size <= kSmallParameter;
      slot->may_be_pointer = single && (types_.empty() || types_[i].find('*') != std::string::npos);
      slot->may_be_end = word != 0 || (i != 0 && !types_.empty() && types_[i] == types_[i - 1]);
    }
  }
  const auto begins_stretch = [](const Slot& each) {
    return each.within / sizeof(Address) % kLongestStretch == 0;
  };
  stretches_ = std::vector<Stretch>(std::ranges::count_if(slots_, begins_stretch));
  size_t made = 0;
  for (uint32_t number = 0; number < slots_.size(); ++number) {
    const Slot& each = slots_[number];
    if (begins_stretch(each)) {
      Stretch& stretch = stretches_[made++];
      stretch.parameter = each.parameter;
      stretch.within = each.within;
      stretch.offset = static_cast<uint16_t>(parameters[each.parameter].offset + each.within);
      stretch.small = each.small;
      stretch.first = number;
    }
    ++stretches_[made - 1].count;
  }
}

void Kernel::distrust(const Stretch& stretch, uint64_t words) const {
  for (uint32_t i = 0; i < stretch.count; ++i) {
    if ((words >> i & 1) != 0) slots_[stretch.first + i].distrust();
  }
  stretch.distrusted |= words;
}

std::string Kernel::short_name() const {
  const std::string text = function_text({.module = "kernel", .function = name_});
  return !text.empty() ? text : name_.empty() ? "<unnamed>" : name_;
}

std::string Kernel::slot_text(uint32_t number) const {
  constexpr size_t kLongestType = 48;
  const Slot& place = slots_[number];
  const bool typed = !types_.empty() && types_[place.parameter].size() <= kLongestType;
  return concat(place.within != 0 ? concat("byte ", place.within, " of ") : "", "parameter ", place.parameter,
                typed ? " (" + types_[place.parameter] + ')' : "");
}

}  // namespace memguard
