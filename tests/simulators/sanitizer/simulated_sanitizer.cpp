// Stands in for libsanitizer-public.so, over the simulated driver. As on a GPU, to patch waits for the
// device, a patched kernel that is launched without data faults, and all nodes of a graph get the last data.
//
// SANITIZERSIM=taken    another tool has subscribed
// SANITIZERSIM=silent   it takes the subscription, and tells of nothing
// SANITIZERSIM=foreign  the patch has no code for the GPU
#include <cstdlib>
#include <mutex>
#include <set>

#include "interpose/frontends/sanitizer/abi.h"
#include "interpose/frontends/sanitizer/access_patch.cu"  // NOLINT(bugprone-suspicious-include)
#include "tests/simulators/cuda/tool.h"
#include "tests/simulators/sanitizer/cubin_image.h"

extern "C" void cudasimAttach(memguard::sim::Tool* tool);

namespace memguard::sim {
namespace {

using namespace sanitizer;

constexpr int kInvalid = 1;
constexpr uint64_t kWildPointer = 0x5a5a5a5a0;

thread_local const Tool::Reach* t_reach = nullptr;
thread_local uint64_t t_grid = 0;

bool is_set_to(std::string_view value) {
  const char* set = std::getenv("SANITIZERSIM");
  return set != nullptr && set == value;
}

class Sanitizer final : public Tool {
 public:
  struct Module {
    CUcontext context = nullptr;
    std::map<std::string, std::pair<uint64_t, uint64_t>> places;  // the address and the size of each kernel
    std::vector<uint64_t> variables;
    bool is_chosen = false;
    bool is_patched = false;
  };

  void module_loaded(CUcontext context, CUmodule module, const Ptx& ptx) override {
    std::unique_lock lock(mutex);
    modules[module] = {context};
    for (const auto& [name, kernel] : ptx.kernels) {
      modules[module].places[name] = {next_code_, kernel->body.size() * kInstructionSize};
      next_code_ += (kernel->body.size() + 8) * kInstructionSize;
    }
    lock.unlock();
    const std::string image = cubin_image(ptx);
    tell(Domain::resource, kModuleLoaded,
         ModuleData{context, module, image.size(), reinterpret_cast<const std::byte*>(image.data())});
  }

  void module_unloading(CUcontext context, CUmodule module) override {
    tell(Domain::resource, kModuleUnloading, ModuleData{context, module});
    std::unique_lock lock(mutex);
    const auto gone = modules.extract(module);
    lock.unlock();
    for (const uint64_t variable : gone ? gone.mapped().variables : std::vector<uint64_t>())
      tell(Domain::resource, kMemoryFreed, MemoryData{variable});
  }

  void variable_made(CUmodule module, uint64_t address, size_t size) override {
    tell(Domain::resource, kMemoryMade, MemoryData{address, size});
    const std::lock_guard lock(mutex);
    modules[module].variables.push_back(address);
  }

  void context_ending(CUcontext context) override {
    std::unique_lock lock(mutex);
    const std::map<CUmodule, Module> all = modules;
    contexts_with_patches.erase(context);
    lock.unlock();
    tell(Domain::resource, kContextEnding, ContextData{context});
    for (const auto& [handle, module] : all) {
      if (module.context == context) module_unloading(context, handle);
    }
  }

  void graph_begins() override { graph_data_ = std::make_shared<uint64_t>(kWildPointer); }

  Patch launch_begins(CUmodule module, CUfunction function, const std::string& name, Node node) override {
    const auto data = node.handle != nullptr ? graph_data_ : std::make_shared<uint64_t>(kWildPointer);
    const uint64_t grid = node.handle != nullptr ? node.grid : ++last_grid_;
    const LaunchData launch{
        .module = module, .function = function, .name = name.c_str(), .grid = grid, .launch = data.get()};
    node.handle == nullptr ? tell(Domain::launch, kLaunchBegins, launch)
                           : tell(Domain::graphs, kNodeBegins,
                                  NodeData{.node = const_cast<void*>(node.handle), .launch = launch});
    const std::lock_guard lock(mutex);
    const auto known = modules.find(module);
    if (known == modules.end() || !known->second.is_patched) return {};
    return [data, grid, start = known->second.places[name].first](const Access& access, const Reach& reach) {
      t_reach = &reach;
      t_grid = grid;
      if (*data == kWildPointer) reach(*data);
      const bool is_store = !access.reads;
      memguard_access(Pass{*data}, start + access.instruction * kInstructionSize, access.address, access.size,
                      (access.reads ? kReads : 0U) | (access.value != nullptr ? kWrites : 0U),
                      is_store ? access.value : nullptr);
    };
  }

  Callback callback = nullptr;
  void* user = nullptr;
  std::set<std::pair<Domain, uint32_t>> enabled;  // before the driver starts
  std::mutex mutex;
  std::map<CUmodule, Module> modules;
  std::set<CUcontext> contexts_with_patches;

 private:
  template <class Data>
  void tell(Domain domain, uint32_t id, const Data& data) {
    if (enabled.contains({domain, id})) callback(user, domain, id, &data);
  }

  uint64_t next_code_ = 0x7d0000000000;
  uint64_t last_grid_ = 0;
  std::shared_ptr<uint64_t> graph_data_;
};

Sanitizer& the_sanitizer() {
  static Sanitizer& one = *new Sanitizer;
  return one;
}

/// `work` gets the module, under the lock.
template <class Work>
int with_module(void* handle, const Work& work) {
  Sanitizer& sanitizer = the_sanitizer();
  const std::lock_guard lock(sanitizer.mutex);
  const auto module = sanitizer.modules.find(static_cast<CUmodule>(handle));
  return module != sanitizer.modules.end() && work(module->second) ? 0 : kInvalid;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int sanitizerSubscribe(void** subscriber, Callback callback, void* user) {
  Sanitizer& sanitizer = the_sanitizer();
  if (sanitizer.callback != nullptr || is_set_to("taken")) return kSubscriberTaken;
  sanitizer.callback = callback;
  sanitizer.user = user;
  *subscriber = &sanitizer;
  if (!is_set_to("silent")) cudasimAttach(&sanitizer);
  return 0;
}

int sanitizerEnableCallback(uint32_t, void* subscriber, Domain domain, uint32_t id) {
  static_cast<Sanitizer*>(subscriber)->enabled.emplace(domain, id);
  return 0;
}

int sanitizerAddPatches(const void* image, void* context) {
  constexpr uint32_t kFatbin = 0xba55ed50;
  if (*static_cast<const uint32_t*>(image) != kFatbin || is_set_to("foreign")) return kInvalid;
  const std::lock_guard lock(the_sanitizer().mutex);
  the_sanitizer().contexts_with_patches.insert(static_cast<CUcontext>(context));
  return 0;
}

int sanitizerPatchInstructions(Instruction instruction, void* module, const char* callback) {
  return with_module(module, [&](Sanitizer::Module& known) {
    if (!the_sanitizer().contexts_with_patches.contains(known.context)) return false;
    known.is_chosen |=
        instruction == Instruction::global_access && std::string_view(callback) == "memguard_access";
    return true;
  });
}

int sanitizerPatchModule(void* module) {
  cuCtxSynchronize();
  return with_module(module, [](Sanitizer::Module& known) { return known.is_patched = known.is_chosen; });
}

int sanitizerSetLaunchCallbackData(void* launch, void*, void*, const void* data) {
  *static_cast<uint64_t*>(launch) = reinterpret_cast<uint64_t>(data);
  return 0;
}

int sanitizerGetFunctionPcAndSize(void* module, const char* name, uint64_t* start, uint64_t* size) {
  return with_module(module, [&](Sanitizer::Module& known) {
    if (!known.places.contains(name)) return false;
    std::tie(*start, *size) = known.places[name];
    return true;
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace memguard::sim

void* memguard::inside::memory_at(uint64_t address) { return (*sim::t_reach)(address); }
uint32_t memguard::inside::own_grid() { return static_cast<uint32_t>(sim::t_grid); }
