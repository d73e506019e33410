// Finds CUPTI as the driver starts, and takes its one subscriber's place.
#include <dlfcn.h>

#include <cstdlib>

#include "analysis/core/text/text.h"
#include "interpose/calls/handlers.h"
#include "interpose/frontends/cuda/driver.h"
#include "interpose/frontends/cuda/fault_place.h"
#include "interpose/frontends/cupti/callbacks.h"
#include "interpose/frontends/sanitizer/subscription.h"
#include "interpose/stacks/modules.h"
#include "interpose/stacks/unwind.h"

namespace memguard::cupti {
namespace {

// Above the highest of the driver's callback ids, which is about 800 in CUDA 13.0.
constexpr uint32_t kCallbackIds = 4096;

// Where libcupti may be, in the order of trying. An empty folder is the loader's own search.
std::vector<std::string> candidates() {
  std::vector<std::string> names = {"libcupti.so.13", "libcupti.so.12", "libcupti.so"};
  std::vector<std::string> folders;
  const auto add_toolkit = [&](const std::string& root) {
    for (const char* part : {"/extras/CUPTI/lib64/", "/lib64/", "/lib/"}) folders.push_back(root + part);
  };
  for (const std::string& runtime : loaded_files("libcudart")) {
    // A framework that loads CUPTI later wants that of its own runtime.
    if (file_name(runtime).find(".so.12") != std::string_view::npos) names = {names[1], names[0], names[2]};
    const std::string folder = runtime.substr(0, runtime.rfind('/') + 1);
    // Beside it; in pip's packages for CUDA 12; and in a toolkit, from lib64 or from targets/*/lib.
    for (const char* way :
         {"", "../../cuda_cupti/lib/", "../extras/CUPTI/lib64/", "../../../extras/CUPTI/lib64/"})
      folders.push_back(folder + way);
    break;
  }
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = secure_getenv(variable); root != nullptr && *root != '\0') add_toolkit(root);
  }
  folders.emplace_back();
  add_toolkit("/usr/local/cuda");

  std::vector<std::string> paths = loaded_files("libcupti");
  for (const std::string& folder : folders) {
    for (const std::string& name : names) paths.push_back(folder + name);
  }
  return paths;
}

void* open_library() {
  for (const std::string& path : candidates()) {
    if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
  }
  return nullptr;
}

template <class Function>
Function function_of(void* library, const char* symbol) {
  return reinterpret_cast<Function>(plain_dlsym(library, symbol));
}

std::string result_text(void* library, int result) {
  const char* name = nullptr;
  if (const auto describe = function_of<GetResultString>(library, "cuptiGetResultString"))
    describe(result, &name);
  return "error " + std::to_string(result) + (name != nullptr ? " (" + std::string(name) + ')' : "");
}

bool called_by_cupti() {
  std::array<Address, 16> frames{};
  unwind(frames, own_stack(), own_module());
  return std::any_of(frames.begin(), frames.end(), [](Address frame) {
    Dl_info place{};
    return dladdr(pointer_to(frame), &place) != 0 && file_name(place.dli_fname).starts_with("libcupti");
  });
}

// Returns what went wrong, or nothing.
std::string try_to_subscribe() {
  void* library = open_library();
  if (library == nullptr)
    return "libcupti was not found: add its folder to LD_LIBRARY_PATH, or set CUDA_HOME";
  const auto subscribe = function_of<Subscribe>(library, "cuptiSubscribe");
  const auto unsubscribe = function_of<Unsubscribe>(library, "cuptiUnsubscribe");
  const auto enable_domain = function_of<EnableDomain>(library, "cuptiEnableDomain");
  const auto enable = function_of<EnableCallback>(library, "cuptiEnableCallback");
  const auto name_of = function_of<GetCallbackName>(library, "cuptiGetCallbackName");
  if (!subscribe || !unsubscribe || !enable_domain || !enable || !name_of)
    return "the libcupti that was found has no callback functions";

  void* subscriber = nullptr;
  int result = subscribe(&subscriber, on_callback, nullptr);
  if (result == kSubscriberTaken) return "another tool, such as a profiler, is CUPTI's one subscriber";
  if (result != 0) return "cuptiSubscribe failed with " + result_text(library, result);

  result = enable_domain(1, subscriber, Domain::runtime);
  // By name, so that copy calls which are newer than memguard are audited too.
  for (uint32_t id = 1; id < kCallbackIds && result == 0; ++id) {
    const char* name = nullptr;
    if (name_of(Domain::driver, id, &name) == 0 && name != nullptr && wants_driver_call(name))
      result = enable(1, subscriber, Domain::driver, id);
  }
  if (result == 0) return {};
  unsubscribe(subscriber);
  return "CUPTI's callbacks could not be enabled: " + result_text(library, result);
}

// With MEMGUARD_CUPTI=1, the first call subscribes, or says why it cannot.
void subscribe(Runtime& runtime) {
  // Other threads go on without waiting: one of them may hold the loader's lock, which this one needs.
  static constinit std::atomic<bool> tried{false};
  if (!runtime.options.cupti || tried) return;
  shielded(runtime, [&] {
    // CUPTI may be starting the driver for another subscriber, with a lock of its own held.
    if (called_by_cupti() || tried.exchange(true)) return;
    const std::string trouble = try_to_subscribe();
    dlerror();  // our failures are not the program's
    runtime.auditing = trouble.empty();
    if (!trouble.empty())
      runtime.log.warn("MEMGUARD_CUPTI is set, but " + trouble + ". memguard goes on without it.");
  });
}

// The runtime starts the driver before it looks for CUPTI's subscriber, so this is in time for its first
// call.
Status init(const Route& call, unsigned flags) {
  if (const Scope scope; scope) {
    subscribe(*scope.thread().runtime);
    sanitizer::subscribe(*scope.thread().runtime);
  }
  const Status status = Opaque<decltype(::cuInit)>::start(call, flags);
  if (const Scope scope; scope && status == 0 && scope.thread().follows_work)
    shielded(*scope.thread().runtime, cuda::listen_for_faults);
  return status;
}

// That is how CUPTI starts, which a profiler makes it do only when it is asked to profile.
void* export_table_found(void*, void* answer) {
  Runtime* runtime = Runtime::current();
  if (runtime != nullptr && runtime->options.level == Level::deep && called_by_cupti())
    sanitizer::profiler_starts(*runtime);
  return answer;
}

}  // namespace

MEMGUARD_LOOKUP(cuGetExportTable, export_table_found);
CUDA_ENTRY(cuInit, init);

}  // namespace memguard::cupti
