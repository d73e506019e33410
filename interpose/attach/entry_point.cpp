// Finds the functions behind the wrappers.
#include "interpose/attach/entry_point.h"

#include <dlfcn.h>
#include <link.h>

#include <climits>
#include <cstring>

#include "analysis/core/text/text.h"
#include "interpose/attach/loader.h"
#include "interpose/util/errno_keeper.h"
#include "interpose/util/fork_gate.h"

// The linker makes these around the section that MEMGUARD_ENTRY fills.
extern "C" [[gnu::visibility("hidden")]] memguard::EntryPoint* const __start_memguard_entries[];
extern "C" [[gnu::visibility("hidden")]] memguard::EntryPoint* const __stop_memguard_entries[];
extern "C" [[gnu::visibility("hidden")]] const memguard::Lookup __start_memguard_lookups[];
extern "C" [[gnu::visibility("hidden")]] const memguard::Lookup __stop_memguard_lookups[];

namespace memguard {
namespace {

// Visits the loaded files whose names begin with `prefix`, and that may define `symbol` if one is given. It
// does not ask dlopen, which would run the constructors of a library whose turn has not come. It
// allocates nothing, so that a lack of memory cannot make a library seem absent, and it copies each name,
// since dlopen must not be called while the list is locked.
class LoadedFiles {
 public:
  explicit LoadedFiles(std::string_view prefix, std::string_view symbol = {})
      : prefix_(prefix), symbol_(symbol) {}

  // A new reference to the next one; null at the end.
  void* open_next() {
    while (find_next()) {
      if (void* handle = dlopen(path_.data(), RTLD_LAZY | RTLD_NOLOAD)) return handle;
    }
    return nullptr;
  }

  const char* path() const { return path_.data(); }
  bool find_next() {
    const auto visit = [](dl_phdr_info* module, size_t, void* data) {
      auto& self = *static_cast<LoadedFiles*>(data);
      if (self.seen_++ < self.passed_) return 0;
      const std::string_view path = module->dlpi_name;
      if (path.empty() || path.size() >= PATH_MAX || !file_name(path).starts_with(self.prefix_)) return 0;
      if (!self.symbol_.empty() && !may_define(*module, self.symbol_)) return 0;
      std::memcpy(self.path_.data(), path.data(), path.size() + 1);
      self.passed_ = self.seen_;
      return 1;
    };
    seen_ = 0;
    const ForkGate gate;
    return dl_iterate_phdr(visit, this) != 0;
  }

 private:
  std::string_view prefix_;
  std::string_view symbol_;
  size_t passed_ = 0;
  size_t seen_ = 0;
  std::array<char, PATH_MAX> path_{};
};

// This and find_anywhere() stay out of line, so that a small stack holds one path at a time.
[[gnu::noinline]] void* open_loaded(std::string_view prefix) { return LoadedFiles(prefix).open_next(); }

}  // namespace

std::vector<std::string> loaded_files(std::string_view prefix) {
  std::vector<std::string> paths;
  try {
    for (LoadedFiles files(prefix); files.find_next();) paths.emplace_back(files.path());
  } catch (const std::bad_alloc&) {
    return paths;  // callers outside shielded() make do with a part
  }
  return paths;
}

// The reference is never dropped: a wrapper keeps its function's address, so the code must outlive any
// dlclose.
void pin(void* function) {
  Dl_info place{};
  if (dladdr(function, &place) != 0) dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}

namespace {

// A plugin may bring the symbol under any file name, or define it as a shim that loads the library later.
[[gnu::noinline]] void* find_anywhere(const char* symbol) {
  const void* own = entry_point_named(symbol)->exported;
  for (LoadedFiles files("", symbol); void* handle = files.open_next(); dlclose(handle)) {
    void* function = plain_dlsym(handle, symbol);
    if (function != nullptr && function != own) return function;
  }
  return nullptr;
}

// Not strcmp(): a sanitizer calls dlsym before its own strcmp works.
bool same_text(const char* a, const char* b) {
  while (*a == *b && *a != '\0') {
    ++a;
    ++b;
  }
  return *a == *b;
}

}  // namespace

void* Library::find(const char* symbol) {
  const ErrnoKeeper errno_keeper;
  const LoaderLock lock;
  if (!lock && handle.load() != nullptr) return export_of(handle.load(), symbol);
  if (void* expected = handle.load(); expected == nullptr)
    handle.compare_exchange_strong(expected, open_loaded(file_prefix));
  void* function = handle.load() != nullptr ? plain_dlsym(handle.load(), symbol) : nullptr;
  if (function == nullptr) dlerror();  // our failure is not the program's
  return function;
}

void Library::resolve_routes() {
  if (routes_resolved.exchange(true)) return;
  for (const EntryPoint* entry : all_entry_points()) {
    if (entry->linked.library == this && find(entry->linked.symbol) != nullptr) entry->linked.resolve();
  }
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

const Lookup* lookup_named(const char* symbol) {
  for (const Lookup* lookup = __start_memguard_lookups;
       symbol != nullptr && lookup != __stop_memguard_lookups; ++lookup) {
    if (same_text(lookup->symbol, symbol)) return lookup;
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
