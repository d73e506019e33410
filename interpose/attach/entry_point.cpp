// Finds the functions behind the wrappers.
#include "interpose/attach/entry_point.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <string>
#include <vector>

#include "analysis/text.h"
#include "interpose/process/errno_keeper.h"

// The linker makes these around the section that MEMGUARD_ENTRY fills.
extern "C" [[gnu::visibility("hidden")]] memguard::EntryPoint* const __start_memguard_entries[];
extern "C" [[gnu::visibility("hidden")]] memguard::EntryPoint* const __stop_memguard_entries[];

namespace memguard {

// Copies the names out, since dlopen must not be called while the loader's list is locked.
std::vector<std::string> loaded_files(std::string_view prefix) {
  struct Search {
    std::string_view prefix;
    std::vector<std::string> paths;
  } search{prefix};
  const auto visit = [](dl_phdr_info* module, size_t, void* data) {
    auto& found = *static_cast<Search*>(data);
    try {
      if (*module->dlpi_name != '\0' && file_name(module->dlpi_name).starts_with(found.prefix))
        found.paths.emplace_back(module->dlpi_name);
    } catch (const std::bad_alloc&) {
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  return std::move(search.paths);
}

// The reference is never dropped: a wrapper keeps its function's address, so the code must outlive any
// dlclose.
void pin(void* function) {
  Dl_info place{};
  if (dladdr(function, &place) != 0) dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}

namespace {

// A plugin may bring the symbol under any file name, or define it as a shim that loads the library later.
void* find_anywhere(const char* symbol) {
  const void* own = entry_point_named(symbol)->exported;
  for (const std::string& path : loaded_files("")) {
    void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    void* function = handle != nullptr ? plain_dlsym(handle, symbol) : nullptr;
    if (function != nullptr && function != own) return function;
    if (handle != nullptr) dlclose(handle);
  }
  return nullptr;
}

// Not strcmp(): a sanitizer calls dlsym before its own strcmp works.
bool same_text(const char* a, const char* b) {
  while (*a == *b && *a != '\0') ++a, ++b;
  return *a == *b;
}

}  // namespace

void* Library::find(const char* symbol) {
  const ErrnoKeeper errno_keeper;
  if (handle.load() == nullptr) {
    for (const std::string& path : loaded_files(file_prefix)) {
      void* expected = nullptr;
      handle.compare_exchange_strong(expected, dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD));
    }
  }
  void* function = handle.load() != nullptr ? plain_dlsym(handle.load(), symbol) : nullptr;
  if (function == nullptr) dlerror();  // our failure is not the program's
  return function;
}

void* Route::resolve() const {
  if (void* known = real.load()) return known;
  const ErrnoKeeper errno_keeper;
  void* function = plain_dlsym(RTLD_NEXT, symbol);
  if (function == nullptr) function = library->find(symbol);
  if (function == nullptr) function = find_anywhere(symbol);
  if (function != nullptr) pin(function);
  dlerror();
  real.store(function);
  return function;
}

std::span<EntryPoint* const> all_entry_points() {
  return {__start_memguard_entries, __stop_memguard_entries};
}

EntryPoint* entry_point_named(const char* symbol) {
  for (EntryPoint* entry : all_entry_points()) {
    if (same_text(entry->linked.symbol, symbol)) return entry;
  }
  return nullptr;
}

void* wrapper_for(EntryPoint& entry, void* answer) {
  if (answer == entry.linked.resolve()) return const_cast<void*>(entry.exported);
  void* known = nullptr;
  if (entry.looked_up.real.compare_exchange_strong(known, answer)) {
    pin(answer);
  } else if (known != answer) {
    return answer;
  }
  std::array<void*, 2> thunks{};
  std::memcpy(thunks.data(), entry.thunks, sizeof thunks);
  return thunks[1];
}

void* wrapper_for(Library& library, const char* name, void* genuine, void* answer) {
  if (name == nullptr || genuine == nullptr || answer == nullptr) return answer;
  for (EntryPoint* entry : all_entry_points()) {
    // A prefix is enough: the resolver answers cuGraphInstantiate with cuGraphInstantiateWithFlags.
    const Route& route = entry->linked;
    if (route.library != &library || !std::string_view(route.symbol).starts_with(name)) continue;
    if (genuine == entry->exported) return answer;
    if (library.find(route.symbol) == genuine) return wrapper_for(*entry, answer);
  }
  return answer;
}

}  // namespace memguard
