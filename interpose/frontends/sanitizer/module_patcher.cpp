#include "interpose/frontends/sanitizer/module_patcher.h"

#include "analysis/core/text/text.h"

extern "C" [[gnu::visibility("hidden")]] const std::byte memguard_patch[];
extern "C" [[gnu::visibility("hidden")]] const std::byte memguard_patch_end[];

namespace memguard::sanitizer {

std::span<const std::byte> patch_image() {
  return {memguard_patch, address_of(memguard_patch_end) - address_of(memguard_patch)};
}

void warn_of_unchecked_kernels(Runtime& runtime, std::string_view trouble) {
  static constinit std::atomic<bool> warned{false};
  if (warned.exchange(true)) return;
  runtime.log.warn(
      concat("kernels' own accesses are not checked, for bounds, freed or unwritten memory, because ",
             trouble, ". The rest of the level `deep` works."));
}

ModulePatcher::ModulePatcher(Runtime& runtime, void* library) : runtime_(runtime), library_(library) {}

std::string ModulePatcher::failure_text(std::string_view call, int result) {
  const char* name = nullptr;
  if (const auto describe = find<GetResultString>("sanitizerGetResultString")) describe(result, &name);
  return concat(call, " failed with error ", result, name != nullptr ? concat(" (", name, ')') : "");
}

std::string ModulePatcher::subscribe() {
  constexpr std::array<std::pair<Domain, uint32_t>, 7> kWanted = {{{Domain::resource, kContextEnding},
                                                                   {Domain::resource, kModuleLoaded},
                                                                   {Domain::resource, kModuleUnloading},
                                                                   {Domain::resource, kMemoryMade},
                                                                   {Domain::resource, kMemoryFreed},
                                                                   {Domain::launch, kLaunchBegins},
                                                                   {Domain::graphs, kNodeBegins}}};
  const auto subscribe = find<Subscribe>("sanitizerSubscribe");
  const auto enable = find<EnableCallback>("sanitizerEnableCallback");
  if (!subscribe || !enable || !add_patches_ || !patch_instructions_ || !patch_module_ || !set_launch_data_ ||
      !get_function_place_)
    return "the libsanitizer-public.so that was found lacks a function";
  void* subscriber = nullptr;
  int result = subscribe(&subscriber, on_callback, this);
  if (result == kSubscriberTaken)
    return "another tool, such as compute-sanitizer, holds the one place for such a tool";
  if (result != 0) return failure_text("sanitizerSubscribe", result);
  for (const auto& [domain, id] : kWanted) {
    if ((result = enable(1, subscriber, domain, id)) != 0)
      return failure_text("sanitizerEnableCallback", result);
  }
  return {};
}

// A launch needs its data even after memguard has given up. In a forked child the lock may be held for good.
void ModulePatcher::on_callback(void* user, Domain domain, uint32_t id, const void* data) {
  auto& patcher = *static_cast<ModulePatcher*>(user);
  if (Runtime::current() != &patcher.runtime_) return;
  const ErrnoKeeper errno_keeper;
  if (domain == Domain::resource)
    return even_after_trouble(patcher.runtime_, [&] { patcher.on_resource(id, data); });
  if (domain == Domain::launch) return patcher.on_launch(*static_cast<const LaunchData*>(data), 0);
  if (const auto& node = *static_cast<const NodeData*>(data); node.type == NodeData::kKernel)
    patcher.on_launch(node.launch, address_of(node.node));
}

void ModulePatcher::on_resource(uint32_t id, const void* data) {
  if (id == kMemoryMade || id == kMemoryFreed) {
    const auto& memory = *static_cast<const MemoryData*>(data);
    const std::lock_guard lock(mutex_);
    id == kMemoryMade ? memory_[memory.address] = memory.address + memory.size
                      : memory_.erase(memory.address);
    return;
  }
  if (id == kContextEnding) {
    const Handle context = address_of(static_cast<const ContextData*>(data)->context);
    const std::lock_guard lock(mutex_);
    contexts_with_patches_.erase(context);
    std::erase_if(modules_, [&](const auto& entry) { return entry.second.context == context; });
    std::erase_if(codes_, [&](const auto& entry) { return !modules_.contains(entry.second->module); });
    return;
  }
  const auto& module = *static_cast<const ModuleData*>(data);
  const Handle handle = address_of(module.module);
  if (id == kModuleLoaded) {
    auto cubin =
        std::make_shared<Cubin>(std::span(module.cubin, module.cubin != nullptr ? module.cubin_size : 0));
    const State state = cubin->launches_kernels() ? State::left_bare : State::bare;
    const std::lock_guard lock(mutex_);
    modules_[handle] = {address_of(module.context), std::move(cubin), state};
    return;
  }
  const std::lock_guard lock(mutex_);
  modules_.erase(handle);
  std::erase_if(codes_, [&](const auto& entry) { return entry.second->module == handle; });
}

// A patched kernel that is launched without data follows a wild pointer.
void ModulePatcher::on_launch(const LaunchData& launch, Handle node) {
  std::unique_lock lock(mutex_);
  const auto module = modules_.find(address_of(launch.module));
  if (module == modules_.end() || !module->second.needs_data) return;
  lock.unlock();
  const inside::Pass pass =
      t_offers != nullptr && launch.name != nullptr
          ? t_offers->pass_for({address_of(launch.module), launch.name, node, launch.grid})
          : inside::Pass{};
  set_launch_data_(launch.launch, launch.function, launch.stream, pointer_to(bits_of(pass)));
}

std::shared_ptr<const KernelCode> ModulePatcher::code_of(Handle kernel) {
  cuda::Cuda& cuda = cuda::Cuda::of(runtime_);
  const std::pair key(cuda.questions.current_context(), kernel);
  std::unique_lock lock(mutex_);
  if (const auto known = codes_.find(key); known != codes_.end()) return known->second;
  lock.unlock();

  const cuda::Unlogged unlogged;
  auto function = static_cast<CUfunction>(pointer_to(kernel));
  const char* name = nullptr;
  CUmodule handle = nullptr;
  if (cuda.driver.cuFuncGetName(&name, function) != CUDA_SUCCESS &&
      cuda.driver.cuKernelGetFunction(&function, static_cast<CUkernel>(pointer_to(kernel))) == CUDA_SUCCESS)
    cuda.driver.cuFuncGetName(&name, function);
  if (name == nullptr || cuda.driver.cuFuncGetModule(&handle, function) != CUDA_SUCCESS) return nullptr;
  auto code = std::make_shared<KernelCode>(address_of(handle), name);
  Address start = 0;
  get_function_place_(handle, name, &start, &code->size);

  lock.lock();
  if (const auto module = modules_.find(code->module); module != modules_.end()) {
    code->cubin = module->second.cubin;
    return codes_.emplace(key, std::move(code)).first->second;
  }
  lock.unlock();
  warn_of_unchecked_kernels(
      runtime_,
      "the Sanitizer API tells of no module: another tool has its place, or it does not support this "
      "driver or GPU");
  return nullptr;
}

Patcher::State ModulePatcher::state_of(const KernelCode& code) { return change(code.module, State::bare); }

// Only a bare one changes.
Patcher::State ModulePatcher::change(Handle handle, State state) {
  const std::lock_guard lock(mutex_);
  const auto module = modules_.find(handle);
  if (module == modules_.end()) return State::left_bare;
  if (module->second.state == State::bare) module->second.state = state;
  return module->second.state;
}

void ModulePatcher::leave_bare(const KernelCode& code) { change(code.module, State::left_bare); }

Patcher::State ModulePatcher::patch(const KernelCode& code) {
  if (const State state = state_of(code); state != State::bare) return state;
  void* module = pointer_to(code.module);
  std::unique_lock lock(mutex_);
  const Handle context = modules_[code.module].context;
  modules_[code.module].needs_data = true;
  const bool has_patches = !contexts_with_patches_.insert(context).second;
  lock.unlock();
  const auto fail = [&](std::string_view call, int result) {
    warn_of_unchecked_kernels(runtime_, failure_text(call, result));
    return change(code.module, State::left_bare);
  };
  if (const int result = has_patches ? 0 : add_patches_(patch_image().data(), pointer_to(context)))
    return fail("sanitizerAddPatches, which needs a patch that was built for this GPU,", result);
  if (const int result = patch_instructions_(Instruction::global_access, module, "memguard_access"))
    return fail("sanitizerPatchInstructions", result);
  // Older libraries do not know all of these.
  patch_instructions_(Instruction::async_copy, module, "memguard_async_copy");
  patch_instructions_(Instruction::bulk_load, module, "memguard_bulk_load");
  patch_instructions_(Instruction::bulk_store, module, "memguard_bulk_store");
  patch_instructions_(Instruction::bulk_reduction, module, "memguard_bulk_store");
  if (const int result = patch_module_(module)) return fail("sanitizerPatchModule", result);
  return change(code.module, State::patched);
}

// A module that has been unloaded must not be named.
Address ModulePatcher::start_of(const KernelCode& code) {
  if (code.start != 0 || state_of(code) != State::patched) return code.start;
  Address start = 0;
  Size size = 0;
  get_function_place_(pointer_to(code.module), code.symbol.c_str(), &start, &size);
  return code.start = start;
}

bool ModulePatcher::has_told_of(Address address) {
  const std::lock_guard lock(mutex_);
  const auto after = memory_.upper_bound(address);
  return after != memory_.begin() && address < std::prev(after)->second;
}

}  // namespace memguard::sanitizer
