#include "tests/simulators/hsa/kernels.h"

#include <dlfcn.h>

#include <string_view>
#include <vector>

#include "tests/simulators/hsa/address_space.h"

namespace hsa_standin {
namespace {

// One pointer for each element size, 1 to 8 bytes, of which the runtime sets one.
struct TypedTarget {
  uintptr_t by_size[4];

  size_t element() const { return by_size[3] ? 8 : by_size[2] ? 4 : by_size[1] ? 2 : 1; }
  uintptr_t base() const { return by_size[0] | by_size[1] | by_size[2] | by_size[3]; }
};

std::vector<char> read_pattern(Agent gpu, uintptr_t address, size_t size) {
  std::vector<char> pattern(size);
  AddressSpace::get().read(gpu, address, pattern);
  return pattern;
}

// Each kernel is its argument block, and what it does.

struct CopyRocm5 {
  uintptr_t source, destination;
  uint64_t source_offset, destination_offset, words_and_tail;
  uint32_t tail;

  void run(Agent gpu) const {
    AddressSpace::get().copy(gpu, destination + destination_offset, source + source_offset,
                             (words_and_tail - 1) * 4 + tail);
  }
};

struct CopyAligned {
  uintptr_t source, destination;
  uint64_t source_offset, destination_offset, count;
  uint32_t element;

  void run(Agent gpu) const {
    AddressSpace::get().copy(gpu, destination + destination_offset * element,
                             source + source_offset * element, count * element);
  }
};

struct Copy {
  uintptr_t source, destination;
  uint64_t size;

  void run(Agent gpu) const { AddressSpace::get().copy(gpu, destination, source, size); }
};

struct CopyRect {
  struct alignas(32) Side {
    uint64_t row_pitch, slice_pitch, offset;
  };
  uintptr_t source, destination;
  Side from, to;
  uint64_t width, height, depth, element;

  Pitched in_bytes(uintptr_t base, const Side& side) const {
    return {base + side.offset * element, side.row_pitch * element, side.slice_pitch * element};
  }
  void run(Agent gpu) const {
    copy_box(gpu, in_bytes(destination, to), in_bytes(source, from), width * element, height, depth);
  }
};

struct FillRocm5 {
  TypedTarget target;
  uintptr_t pattern;
  uint32_t pattern_elements;
  uint64_t offset, repeats;

  void run(Agent gpu) const {
    const auto bytes = read_pattern(gpu, pattern, pattern_elements * target.element());
    AddressSpace::get().fill(gpu, target.base() + offset * target.element(), repeats * bytes.size(), bytes);
  }
};

struct Fill {
  uintptr_t start, pattern;
  uint32_t pattern_elements, element;
  uintptr_t end;

  void run(Agent gpu) const {
    AddressSpace::get().fill(gpu, start, end - start, read_pattern(gpu, pattern, pattern_elements * element));
  }
};

struct FillRows {
  TypedTarget target;
  uintptr_t pattern;
  uint32_t pattern_elements;
  uint64_t offset, width, height, pitch;

  void run(Agent gpu) const {
    const size_t element = target.element();
    const auto bytes = read_pattern(gpu, pattern, pattern_elements * element);
    for (uint64_t row = 0; row < height; ++row) {
      AddressSpace::get().fill(gpu, target.base() + (offset + row * pitch) * element, width * element, bytes);
    }
  }
};

using Kernel = void (*)(Agent, uintptr_t);

template <class Arguments>
void launch(Agent gpu, uintptr_t address) {
  Arguments arguments{};
  AddressSpace::get().read(gpu, address, {reinterpret_cast<char*>(&arguments), sizeof arguments});
  arguments.run(gpu);
}

Kernel kernel_named(std::string_view name) {
  // Two kernels changed their arguments after ROCm 5, and kept their names.
  static const bool rocm5 = dlopen("libamdhip64.so.5", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  if (name == "__amd_rocclr_copyBuffer.kd") return rocm5 ? launch<CopyRocm5> : launch<Copy>;
  if (name == "__amd_rocclr_fillBufferAligned.kd") return rocm5 ? launch<FillRocm5> : launch<Fill>;
  if (name == "__amd_rocclr_copyBufferAligned.kd") return launch<CopyAligned>;
  if (name == "__amd_rocclr_fillBufferAligned2D.kd") return launch<FillRows>;
  if (name.starts_with("__amd_rocclr_copyBufferRect")) return launch<CopyRect>;
  return [](Agent, uintptr_t) {};
}

}  // namespace

void copy_box(Agent gpu, Pitched destination, Pitched source, size_t width, size_t height, size_t depth) {
  for (size_t z = 0; z < depth; ++z) {
    for (size_t y = 0; y < height; ++y) {
      AddressSpace::get().copy(gpu,
                               destination.start + z * destination.slice_pitch + y * destination.row_pitch,
                               source.start + z * source.slice_pitch + y * source.row_pitch, width);
    }
  }
}

void run_kernel(Agent gpu, uint64_t kernel_object, uintptr_t arguments) {
  reinterpret_cast<Kernel>(kernel_object)(gpu, arguments);
}

}  // namespace hsa_standin

using namespace hsa_standin;

// Code objects are never read: a symbol is the function that stands in for the kernel.

hsa_status_t hsa_executable_create_alt(hsa_profile_t, hsa_default_float_rounding_mode_t, const char*,
                                       hsa_executable_t* out) {
  return answer(out, hsa_executable_t{1});
}

hsa_status_t hsa_code_object_reader_create_from_memory(const void*, size_t, hsa_code_object_reader_t* out) {
  return answer(out, hsa_code_object_reader_t{1});
}

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t, const char* name, const hsa_agent_t*,
                                               hsa_executable_symbol_t* out) {
  return answer(out, kernel_named(name));
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t symbol,
                                            hsa_executable_symbol_info_t attribute, void* out) {
  if (attribute == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT) return answer(out, symbol.handle);
  if (attribute == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK) return answer(out, false);
  return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}
