#include "interpose/frontends/cublas/routing.h"

#include <dlfcn.h>

#include "analysis/text.h"
#include "interpose/stacks/modules.h"
#include "interpose/util/errno_keeper.h"

namespace memguard::cublas {
namespace {

// Empty for an address outside any module.
std::string path_of(const void* address) {
  Dl_info place{};
  return dladdr(address, &place) != 0 ? place.dli_fname : "";
}

void* look_up(void* handle, const char* symbol, const char* version) {
  void* function = version != nullptr ? dlvsym(handle, symbol, version) : plain_dlsym(handle, symbol);
  return own_module().contains(address_of(function)) ? nullptr : function;
}

// In that library or those that it needs.
void* look_up_in(const std::string& path, const char* symbol, const char* version) {
  void* handle = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* function = look_up(handle, symbol, version);
  dlclose(handle);
  return function;
}

// A versioned reference passes over a cuBLAS of another version, but binds to an interposer that has none.
void* look_up_globally(const char* symbol, const char* version) {
  void* next = look_up(RTLD_NEXT, symbol, nullptr);
  if (next == nullptr || version == nullptr) return next;
  constexpr int kFirstWithVersions = 9;
  constexpr int kFarFuture = 30;
  for (int major = kFirstWithVersions; major <= kFarFuture; ++major) {
    if (next == look_up(RTLD_NEXT, symbol, ("libcublas.so." + std::to_string(major)).c_str()))
      return look_up(RTLD_NEXT, symbol, version);
  }
  return next;
}

// As the loader searches: the global scope as it was when the caller was loaded, and then the caller's own.
void* reach(const char* symbol, const char* version, Address caller) {
  const std::string caller_path = path_of(pointer_to(caller - 1));
  void* global = look_up_globally(symbol, version);
  void* own = look_up_in(caller_path, symbol, version);
  const std::vector<std::string> loaded = loaded_files("");
  const auto position = [&](const std::string& path) {
    return std::find(loaded.begin(), loaded.end(), path);
  };
  if (own != nullptr && (global == nullptr || position(caller_path) < position(path_of(global)))) return own;
  if (global != nullptr) return global;
  // After a tail call the return address is not the caller's. Then the version alone decides.
  for (const std::string& path : loaded) {
    if (void* function = look_up_in(path, symbol, version)) return function;
  }
  return nullptr;
}

// Call sites are only ever added, so readers need no lock, and a fork cannot leave one held.
struct Site {
  Arrival arrival;
  std::atomic<void*> function;
  std::atomic<uint64_t> unloads;
  Site* next;
};
constinit std::array<std::atomic<Site*>, 251> g_sites{};

[[gnu::noinline]] void* learn(const Arrival& arrival, std::atomic<Site*>& list, Site* site,
                              uint64_t unloads) {
  const ErrnoKeeper errno_keeper;
  void* function = nullptr;
  try {
    function = reach(arrival.route->symbol, arrival.version, arrival.caller);
    if (function != nullptr) pin(function);
    if (function != nullptr && site != nullptr) {
      site->function = function;
      site->unloads = unloads;
    } else if (function != nullptr) {
      site = new Site{arrival, function, unloads, list.load()};
      while (!list.compare_exchange_weak(site->next, site)) {
      }
    }
  } catch (const std::bad_alloc&) {
    if (function == nullptr) function = look_up(RTLD_NEXT, arrival.route->symbol, arrival.version);
  }
  dlerror();
  return function;
}

}  // namespace

void* function_for(const Arrival& arrival) {
  if (arrival.function != nullptr) return arrival.function;
  // Another plugin may have taken an unloaded one's addresses. With a version, it would get the same answer.
  const uint64_t unloads = arrival.version == nullptr ? modules_unloaded() : 0;
  std::atomic<Site*>& list = g_sites[arrival.caller % g_sites.size()];
  Site* site = list.load(std::memory_order_acquire);
  while (site != nullptr && (site->arrival.caller != arrival.caller || site->arrival.route != arrival.route ||
                             site->arrival.version != arrival.version)) {
    site = site->next;
  }
  return site != nullptr && site->unloads == unloads ? site->function.load()
                                                     : learn(arrival, list, site, unloads);
}

void* companion(const Arrival& arrival, const char* symbol) {
  void* function = look_up_in(path_of(function_for(arrival)), symbol, nullptr);
  if (function == nullptr && arrival.caller != 0) function = reach(symbol, arrival.version, arrival.caller);
  dlerror();
  return function;
}

bool is_vendors(void* function) {
  Dl_info place{};
  return dladdr(function, &place) != 0 && file_name(place.dli_fname).starts_with("libcublas");
}

}  // namespace memguard::cublas
