#include "interpose/stacks/modules.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <memory>
#include <optional>

#include "analysis/core/binaries/binary.h"
#include "analysis/core/generic/function_ref.h"
#include "interpose/util/fork_gate.h"

extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];
extern "C" [[gnu::visibility("hidden")]] const char __etext[];

namespace memguard {
namespace {

// An exception must not pass through the loader, which holds its lock.
void each_module(FunctionRef<bool(const dl_phdr_info&)> visit) {
  struct Walk {
    FunctionRef<bool(const dl_phdr_info&)> visit;
    std::exception_ptr error;
  } walk{visit};
  const auto step = [](dl_phdr_info* module, size_t, void* data) {
    auto& state = *static_cast<Walk*>(data);
    try {
      return state.visit(*module) ? 0 : 1;
    } catch (const std::exception&) {
      state.error = std::current_exception();
      return 1;
    }
  };
  const ForkGate gate;
  dl_iterate_phdr(step, &walk);
  if (walk.error) std::rethrow_exception(walk.error);
}

std::string build_id_of(const dl_phdr_info& module) {
  for (const ElfW(Phdr) & segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    const auto* notes = static_cast<const std::byte*>(pointer_to(module.dlpi_addr + segment.p_vaddr));
    std::string id = build_id_in({notes, segment.p_memsz}, segment.p_align);
    if (!id.empty()) return id;
  }
  return {};
}

std::string absolute_path(const char* name) {
  if (*name == '\0') return program_path();
  const std::unique_ptr<char, void (*)(void*)> full(*name == '/' ? nullptr : realpath(name, nullptr),
                                                    std::free);
  return full ? full.get() : name;
}

}  // namespace

Stack frames_at(std::span<const Address> return_addresses) {
  Stack frames(return_addresses.size());
  for (size_t i = 0; i < frames.size(); ++i) frames[i].offset = return_addresses[i];
  each_module([&](const dl_phdr_info& module) {
    std::optional<Frame> in_module;
    for (const ElfW(Phdr) & segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
      const Range code = Range::of(module.dlpi_addr + segment.p_vaddr, segment.p_memsz);
      for (size_t i = 0; i < frames.size(); ++i) {
        if (!code.contains(return_addresses[i] - 1)) continue;
        if (!in_module) in_module = {absolute_path(module.dlpi_name), build_id_of(module)};
        frames[i] = *in_module;
        frames[i].offset = return_addresses[i] - module.dlpi_addr;
      }
    }
    return true;
  });
  return frames;
}

uint64_t modules_loaded() {
  uint64_t count = 0;
  each_module([&](const dl_phdr_info& module) {
    count = module.dlpi_adds;
    return false;
  });
  return count;
}

uint64_t modules_unloaded() {
  uint64_t count = 0;
  each_module([&](const dl_phdr_info& module) {
    count = module.dlpi_subs;
    return false;
  });
  return count;
}

Range own_module() { return {address_of(__ehdr_start), address_of(__etext)}; }

std::string program_path() {
  // The first is gone once the main thread has ended, and the second needs Linux 3.17.
  std::string path(PATH_MAX, '\0');
  ssize_t size = readlink("/proc/self/exe", path.data(), path.size());
  if (size < 0) size = readlink("/proc/thread-self/exe", path.data(), path.size());
  return path.substr(0, std::max<ssize_t>(size, 0));
}

}  // namespace memguard
