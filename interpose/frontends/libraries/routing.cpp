#include "interpose/frontends/libraries/routing.h"

#include <dlfcn.h>

#include <memory>

#include "analysis/core/text/text.h"
#include "interpose/stacks/modules.h"
#include "interpose/util/errno_keeper.h"

namespace memguard::libraries {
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

// A versioned reference passes over a library of another version, but binds to an interposer that has none.
void* look_up_globally(const char* symbol, const char* version) {
  void* next = look_up(RTLD_NEXT, symbol, nullptr);
  if (next == nullptr || version == nullptr) return next;
  constexpr int kFirstWithVersions = 9;
  constexpr int kFarFuture = 30;
  const std::string file(version, std::string_view(version).rfind('.') + 1);
  for (int major = kFirstWithVersions; major <= kFarFuture; ++major) {
    if (next == look_up(RTLD_NEXT, symbol, (file + std::to_string(major)).c_str()))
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

bool is_named(void* function, std::string_view prefix) {
  Dl_info place{};
  return !prefix.empty() && dladdr(function, &place) != 0 && file_name(place.dli_fname).starts_with(prefix);
}

void find(const Arrival& arrival, Target& target) {
  void* function = arrival.function != nullptr
                       ? arrival.function
                       : reach(arrival.route->symbol, arrival.version, arrival.caller);
  if (function == nullptr) return;
  pin(function);
  const Family& family = family_of(*arrival.route);
  for (size_t i = 0; i < kCompanions && family.companions[i] != nullptr; ++i) {
    // The function may be another interposer's, which has no companions of its own.
    void* companion = look_up_in(path_of(function), family.companions[i], nullptr);
    if (companion == nullptr && arrival.caller != 0)
      companion = reach(family.companions[i], arrival.version, arrival.caller);
    target.companions[i] = companion;
  }
  target.is_amds = is_named(target.companions[0], family.amd_prefix);
  target.function = function;
}

// Call sites are only ever added, so readers need no lock, and a fork cannot leave one held.
struct Site {
  Arrival arrival;
  Target target;
  std::atomic<uint64_t> unloads{0};
  Site* next = nullptr;
};
constinit std::array<std::atomic<Site*>, 251> g_sites{};

[[gnu::noinline]] const Target& learn(const Arrival& arrival, std::atomic<Site*>& list, Site* site,
                                      uint64_t unloads, Target& spare) {
  const ErrnoKeeper errno_keeper;
  try {
    std::unique_ptr<Site> made(site == nullptr ? new Site{arrival} : nullptr);
    if (made) site = made.get();
    find(arrival, site->target);
    site->unloads = unloads;
    if (site->target.function.load() == nullptr) {
      site = nullptr;
    } else if (made) {
      for (site = made.release(); !list.compare_exchange_weak(site->next, site);) {
      }
    }
  } catch (const std::bad_alloc&) {
    site = nullptr;
    spare.function = arrival.function != nullptr ? arrival.function
                                                 : look_up(RTLD_NEXT, arrival.route->symbol, arrival.version);
  }
  dlerror();
  return site != nullptr ? site->target : spare;
}

}  // namespace

bool Family::holds(void* function) const {
  return is_named(function, file_prefix) || is_named(function, amd_prefix);
}

const Target& target_of(const Arrival& arrival, Target& spare) {
  // Another plugin may have taken an unloaded one's addresses. With a version, it would get the same answer.
  const uint64_t unloads = arrival.version == nullptr && arrival.function == nullptr ? modules_unloaded() : 0;
  std::atomic<Site*>& list = g_sites[(arrival.caller + address_of(arrival.function)) % g_sites.size()];
  Site* site = list.load(std::memory_order_acquire);
  while (site != nullptr && site->arrival != arrival) site = site->next;
  return site != nullptr && site->unloads == unloads ? site->target
                                                     : learn(arrival, list, site, unloads, spare);
}

}  // namespace memguard::libraries
