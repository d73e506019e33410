// Patches modules through the Sanitizer API, and hands each launch its sheet in the driver's callbacks.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "interpose/frontends/cuda/backend.h"
#include "interpose/frontends/sanitizer/abi.h"
#include "interpose/vendor/patcher.h"

namespace memguard::sanitizer {

std::span<const std::byte> patch_image();
// Once in a process. `trouble` is the reason.
void warn_of_unchecked_kernels(Runtime& runtime, std::string_view trouble);

class ModulePatcher final : public Patcher {
 public:
  ModulePatcher(Runtime& runtime, void* library);
  // Returns what went wrong, or nothing.
  std::string subscribe();

  std::shared_ptr<const KernelCode> code_of(Handle kernel) override;
  State state_of(const KernelCode& code) override;
  State patch(const KernelCode& code) override;
  void leave_bare(const KernelCode& code) override;
  Address start_of(const KernelCode& code) override;
  bool has_told_of(Address address) override;

 private:
  struct Module {
    Handle context = 0;
    std::shared_ptr<const Cubin> cubin;
    State state = State::bare;
    bool needs_data = false;  // from before it is patched
  };

  template <class Function>
  Function find(const char* symbol) {
    return reinterpret_cast<Function>(plain_dlsym(library_, symbol));
  }
  std::string failure_text(std::string_view call, int result);
  State change(Handle module, State state);

  // No driver call is allowed in these.
  static void on_callback(void* user, Domain domain, uint32_t id, const void* data);
  void on_resource(uint32_t id, const void* data);
  void on_launch(const LaunchData& launch, Handle node);

  Runtime& runtime_;
  void* library_;
  const AddPatches add_patches_ = find<AddPatches>("sanitizerAddPatches");
  const PatchInstructions patch_instructions_ = find<PatchInstructions>("sanitizerPatchInstructions");
  const PatchModule patch_module_ = find<PatchModule>("sanitizerPatchModule");
  const SetLaunchData set_launch_data_ = find<SetLaunchData>("sanitizerSetLaunchCallbackData");
  const GetFunctionPlace get_function_place_ = find<GetFunctionPlace>("sanitizerGetFunctionPcAndSize");

  std::mutex mutex_;  // never held in a call
  std::map<Handle, Module> modules_;
  std::map<std::pair<Handle, Handle>, std::shared_ptr<const KernelCode>> codes_;  // by context and handle
  std::set<Handle> contexts_with_patches_;
  std::map<Address, Address> memory_;  // the ends, by the starts
};

}  // namespace memguard::sanitizer
