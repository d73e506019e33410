// What is known of a kernel. It is worked out once, from its name and the layout of its parameters.
#pragma once

#include <array>
#include <compare>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "analysis/core/address.h"
#include "analysis/core/generic/function_ref.h"
#include "analysis/order/accesses/access.h"

namespace memguard {

struct Parameter {
  size_t offset = 0;
  size_t size = 0;
  auto operator<=>(const Parameter&) const =
      default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it
};

// A launch's arguments: a pointer to each, or all of them packed.
struct LaunchValues {
  const void* const* listed = nullptr;
  std::span<const std::byte> packed;
  unsigned grid_x = 1;
  unsigned grid_y = 1;
};

enum class Role : uint8_t {
  read,
  write,
  pointer,  // to any part of its block, which the kernel may write
  const_pointer,
  small_struct,  // 8 bytes of one, which need not be a pointer at all
  large_struct,  // the same, and they may be left over from an earlier launch
};

// Where a kernel's arguments have one or more addresses.
struct ArgumentSlot {
  uint16_t parameter = 0;
  uint16_t within = 0;  // bytes from the parameter's start
  Role role = Role::pointer;
  uint8_t element = 1;      // bytes of each that is read or written
  bool at_least = false;    // the kernel may use more bytes than are known
  bool may_be_end = false;  // of the array that the slot before it begins
  // These follow from the others.
  uint32_t rows = 0;  // none; with the next two, as in a MemoryAccess
  uint16_t number = 0;
  MemoryAccess::How how = MemoryAccess::How::pointer;
  bool may_be_output = false;  // of unknown extent

  constexpr ArgumentSlot completed(size_t place) const {
    ArgumentSlot slot = *this;
    static_assert(static_cast<MemoryAccess::How>(Role::const_pointer) == MemoryAccess::How::const_pointer);
    slot.how = std::min(static_cast<MemoryAccess::How>(role), MemoryAccess::How::hint);
    slot.may_be_output = role == Role::pointer || (role == Role::write && at_least);
    slot.number = static_cast<uint16_t>(place);
    return slot;
  }
};

// For the bytes of a copy or of a library's operand.
inline constexpr ArgumentSlot kReadSlot = ArgumentSlot{.role = Role::read}.completed(0);
inline constexpr ArgumentSlot kWriteSlot = ArgumentSlot{.role = Role::write}.completed(0);
// No count or size is so large. A smaller number is an address only if the table knows it, as of a
// stream-ordered pool.
inline constexpr Address kLowestPointer = Address{1} << 40;
inline constexpr Address kHighestPointer = Address{1} << 56;

struct KernelArgument {
  Address address = 0;
  Size size = 0;  // of what is read or written
  uint16_t slot = 0;
};

// Whose code a kernel is. Only the program's own may wait for other work.
enum class Maker : uint8_t { program, framework, vendor };

// How a launch tells which slots it uses, and how many elements.
struct Form {
  enum class Count : uint8_t { one, first_parameter, tensor_lists, cat_inputs, cupy_arrays };
  Count count = Count::one;
  // For lists: their length, and where their elements' counts and the blocks' tensors are.
  uint16_t length = 0;
  uint16_t sizes_at = 0;
  uint16_t tensors_at = 0;
};

class alignas(64) Kernel {
 public:
  // The last two are what the launching library shows. The name may show more.
  Kernel(std::string_view symbol, std::span<const Parameter> parameters, Maker maker = Maker::program,
         bool is_tritons = false);

  // Demangled; empty if the driver gave none.
  const std::string& name() const { return name_; }
  // Without types, and by its operation where the name has one.
  std::string short_name() const;
  // "parameter 1 (float const*)", "byte 8 of parameter 0".
  std::string place_text(uint16_t parameter, uint16_t within) const;
  std::string slot_text(uint16_t slot) const {
    return place_text(slots_[slot].parameter, slots_[slot].within);
  }
  const ArgumentSlot& slot(uint16_t number) const { return slots_[number]; }
  Maker maker() const { return maker_; }
  bool has_layout() const { return has_layout_; }
  // Every address that it uses is in a slot with a role.
  bool is_known() const { return is_known_; }
  bool takes_no_address() const { return takes_no_address_; }
  bool may_write_unseen() const { return may_write_unseen_; }
  bool has_structs() const { return has_structs_; }
  // cuSOLVER hands some kernels freed pointers that they never use.
  bool may_be_given_stale() const { return name_.find("getrf") != std::string::npos; }
  // Its compiler has added the parameter, and mostly passes null.
  bool is_usually_null(uint16_t slot) const { return slots_[slot].parameter >= usual_nulls_from_; }

  // It is the program's own, and may be given an address.
  bool may_be_opaque() const { return may_be_opaque_; }

  // What this launch is given.
  void read(const LaunchValues& values, std::vector<KernelArgument>& arguments) const;
  void each_parameter(const LaunchValues& values,
                      FunctionRef<void(uint16_t, std::span<const std::byte>)> visit) const;
  static constexpr size_t kFewSlots = 32;
  // Otherwise it has one address in each of at most kFewSlots slots, and elements_of() behind those whose
  // bytes are known.
  bool has_lists() const { return has_lists_; }
  const std::vector<ArgumentSlot>& slots() const { return slots_; }
  [[gnu::always_inline]] Size elements_of(const void* const* listed) const {
    return form_.count == Form::Count::first_parameter && listed[0] != nullptr ? value_at<uint32_t>(listed[0])
                                                                               : 1;
  }
  template <class T>
  static T value_at(const void* parameter, size_t offset = 0) {
    T value;
    std::memcpy(&value, static_cast<const std::byte*>(parameter) + offset, sizeof value);
    return value;
  }

 private:
  // A pointer to each packed argument. Empty if there are too few bytes, for which the driver rejects the
  // launch.
  std::vector<const void*> unpack(std::span<const std::byte> packed) const;
  void read_listed(const LaunchValues& values, std::vector<KernelArgument>& arguments) const;
  void add_by_type(size_t index);

  std::vector<ArgumentSlot> slots_;
  Form form_;
  bool may_write_unseen_ = false;
  bool may_be_opaque_ = false;
  Maker maker_;
  bool has_lists_ = false;  // or large structs
  bool has_layout_ = false;
  bool is_known_ = false;
  bool takes_no_address_ = false;
  bool has_structs_ = false;
  uint16_t usual_nulls_from_ = UINT16_MAX;
  std::string name_;
  std::vector<Parameter> parameters_;
  std::vector<std::string> types_;  // one for each parameter, if the name has them
};

// The kernels that one thread has launched lately, by their handles.
struct KernelCache {
  struct Line {
    uint64_t key = 0;
    const Kernel* kernel = nullptr;
  };
  Line& line_for(Handle handle) { return lines[handle * 0x9e3779b97f4a7c15 >> 54]; }

  std::array<Line, 1024> lines;
};

namespace inside {
struct Given;
}

// A kernel in a graph.
struct KernelNode {
  Handle node = 0;
  size_t number = 0;  // among all nodes of its graph
  const Kernel* kernel = nullptr;
  std::vector<KernelArgument> arguments;
  // For the level `deep`.
  Handle function = 0;
  std::shared_ptr<const inside::Given> given;
  uint64_t grid = 0;  // the number that the driver has given its launch, if that is known
};

}  // namespace memguard
