#include "interpose/stacks/symbols.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>

#include "interpose/attach/loader.h"
#include "interpose/stacks/modules.h"
#include "interpose/util/fork_gate.h"

namespace memguard {
namespace {

// libdw crashes if certain small allocations fail, so lines are left out when memory is short.
bool memory_is_plentiful() {
  constexpr size_t kPlenty = 64 * kMiB;
  void* probe = mmap(nullptr, kPlenty, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return probe != MAP_FAILED && munmap(probe, kPlenty) == 0;
}

constinit std::atomic<void*> g_libdw{nullptr};

// libdw is loaded only when a finding needs it, and need not be installed.
void* find_in_libdw(const char* symbol) {
  if (g_libdw == nullptr) {
    const LoaderLock lock;
    if (!lock) return nullptr;
    const ForkGate gate;
    g_libdw = dlopen("libdw.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (g_libdw == nullptr) dlerror();
  }
  return g_libdw != nullptr ? export_of(g_libdw, symbol) : nullptr;
}

// A file that was written over is dangerous to read on. One that was replaced still holds the build with its
// id.
bool is_outdated(const Binary& binary, const std::string& path, bool has_build_id) {
  struct stat now {};
  const struct stat& then = binary.status();
  if (stat(path.c_str(), &now) != 0) return false;
  if (now.st_ino != then.st_ino) return !has_build_id;
  return now.st_ctim.tv_sec != then.st_ctim.tv_sec || now.st_ctim.tv_nsec != then.st_ctim.tv_nsec;
}

}  // namespace

std::unique_ptr<Binary> Symbols::take(const Module& module, bool with_lines) {
  const auto& [path, build_id] = module;
  if (!path.starts_with('/')) return nullptr;
  std::unique_ptr<Binary> binary;
  if (with_lines) {
    const std::lock_guard lock(mutex_);
    binary = std::move(binaries_[module]);
  }
  if (binary && !is_outdated(*binary, path, !build_id.empty())) return binary;
  binary = Binary::open(path, with_lines ? find_in_libdw : nullptr);
  return binary && binary->build_id() == build_id ? std::move(binary) : nullptr;
}

void Symbols::put_back(const Module& module, std::unique_ptr<Binary> binary) {
  constexpr size_t kMostKept = 256;
  const std::lock_guard lock(mutex_);
  if (binaries_.size() > kMostKept) binaries_.clear();
  binaries_[module] = std::move(binary);
}

void Symbols::resolve(Stack& stack) {
  const bool with_lines = memory_is_plentiful() && (g_libdw != nullptr || LoaderLock());
  Stack resolved;
  for (auto frame = stack.begin(); frame != stack.end();) {
    const Module module{frame->module, frame->build_id};
    std::unique_ptr<Binary> binary = take(module, with_lines);
    for (; frame != stack.end() && frame->module == module.first && frame->build_id == module.second;
         ++frame) {
      for (Frame& found : binary ? binary->resolved(*frame) : Stack{*frame})
        resolved.push_back(std::move(found));
    }
    if (with_lines) put_back(module, std::move(binary));
  }
  stack = std::move(resolved);
}

std::optional<Variable> variable_at(Address address) {
  Dl_info place{};
  link_map* module = nullptr;
  if (const LoaderLock lock;
      !lock || dladdr1(pointer_to(address), &place, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) == 0)
    return std::nullopt;
  const auto binary = Binary::open(*module->l_name != '\0' ? module->l_name : program_path());
  return binary ? binary->variable_at(address - module->l_addr) : std::nullopt;
}

}  // namespace memguard
