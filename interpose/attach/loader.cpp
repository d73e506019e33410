#include "interpose/attach/loader.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>
#include <span>

#include "analysis/core/address.h"
#include "interpose/attach/entry_point.h"
#include "interpose/util/fork_gate.h"

namespace memguard {
namespace {

// A loaded module's dynamic symbols, through its GNU hash table.
class SymbolTable {
 public:
  SymbolTable(Address bias, const ElfW(Dyn) * dynamic) : bias_(bias), dynamic_(dynamic) {}
  explicit SymbolTable(const dl_phdr_info& module) : bias_(module.dlpi_addr) {
    for (const ElfW(Phdr) & segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
      if (segment.p_type == PT_DYNAMIC)
        dynamic_ = static_cast<const ElfW(Dyn)*>(pointer_to(bias_ + segment.p_vaddr));
    }
  }

  const ElfW(Dyn) * dynamic() const { return dynamic_; }
  bool searchable() const {
    const auto* head = table<Head>(DT_GNU_HASH);
    return head != nullptr && head->buckets != 0 && table<void>(DT_SYMTAB) != nullptr &&
           table<void>(DT_STRTAB) != nullptr;
  }

  // In its default version.
  const ElfW(Sym) * definition(std::string_view symbol) const {
    constexpr ElfW(Half) kHiddenVersion = 0x8000;
    if (!searchable()) return nullptr;
    const auto* head = table<Head>(DT_GNU_HASH);
    const auto* symbols = table<ElfW(Sym)>(DT_SYMTAB);
    const auto* names = table<char>(DT_STRTAB);
    const auto* versions = table<ElfW(Half)>(DT_VERSYM);

    uint32_t hash = 5381;
    for (const unsigned char letter : symbol) hash = hash * 33 + letter;
    const uint32_t* buckets = reinterpret_cast<const uint32_t*>(head + 1) + 2 * size_t{head->filter_words};
    for (uint32_t i = buckets[hash % head->buckets]; i != 0; ++i) {
      const bool hidden = versions != nullptr && (versions[i] & kHiddenVersion) != 0;
      if (symbols[i].st_shndx != SHN_UNDEF && !hidden && names + symbols[i].st_name == symbol)
        return &symbols[i];
      if (buckets[head->buckets + i - head->first_symbol] % 2 != 0) break;  // the chain's last
    }
    return nullptr;
  }

  // Not an indirect function or a thread's variable, whose addresses only the loader knows.
  Export find(std::string_view symbol) const {
    const ElfW(Sym)* found = definition(symbol);
    if (found == nullptr || ELF64_ST_TYPE(found->st_info) > STT_FUNC) return {};
    return {pointer_to(bias_ + found->st_value), found->st_size};
  }

 private:
  struct Head {
    uint32_t buckets, first_symbol, filter_words, filter_shift;
  };

  template <class T>
  const T* table(ElfW(Sxword) tag) const {
    for (const ElfW(Dyn)* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      // The loader relocates these in most modules, but not in the vDSO.
      const Address at = entry->d_un.d_ptr;
      if (entry->d_tag == tag) return static_cast<const T*>(pointer_to(at < bias_ ? bias_ + at : at));
    }
    return nullptr;
  }

  Address bias_;
  const ElfW(Dyn) * dynamic_ = nullptr;
};

// Begins after the module whose dynamic section is `after`, if one is given.
Export search_modules(std::string_view symbol, const ElfW(Dyn) * after) {
  struct Lookup {
    std::string_view symbol;
    const ElfW(Dyn) * after;
    Export found;
  } search{symbol, after};
  const auto look = [](dl_phdr_info* module, size_t, void* data) {
    auto& self = *static_cast<Lookup*>(data);
    const SymbolTable table(*module);
    if (self.after != nullptr) {
      if (table.dynamic() == self.after) self.after = nullptr;
      return 0;
    }
    self.found = table.find(self.symbol);
    self.found.in_program = self.found.address != nullptr && *module->dlpi_name == '\0';
    return self.found.address != nullptr ? 1 : 0;
  };
  const ForkGate gate;
  dl_iterate_phdr(look, &search);
  return search.found;
}

// glibc has no call that tries its lock. In the loader's state it lies just before the one that guards the
// list of modules, which this thread holds during a walk of that list. Null if no such pair is there.
pthread_mutex_t* find_loaders_mutex() {
  struct Lookup {
    Export state = find_export("_rtld_global");
    pthread_mutex_t* found = nullptr;
  } search;
  const auto look = [](dl_phdr_info*, size_t, void* data) {
    auto& self = *static_cast<Lookup*>(data);
    const long thread = syscall(SYS_gettid);
    for (size_t at = 0; at + 2 * sizeof(pthread_mutex_t) <= self.state.size; at += alignof(pthread_mutex_t)) {
      auto* pair = static_cast<pthread_mutex_t*>(pointer_to(address_of(self.state.address) + at));
      if (pair[0].__data.__kind != PTHREAD_MUTEX_RECURSIVE_NP ||
          pair[1].__data.__kind != PTHREAD_MUTEX_RECURSIVE_NP || pair[1].__data.__owner != thread)
        continue;
      self.found = pair;
      break;
    }
    return 1;
  };
  const ForkGate gate;
  dl_iterate_phdr(look, &search);
  return search.found;
}

constinit std::atomic<pthread_mutex_t*> g_loaders_mutex{nullptr};
// The last wait was in vain, so there is none until the lock has been had again.
constinit std::atomic<bool> g_loader_stuck{false};

}  // namespace

LoaderLock::LoaderLock() {
  if (g_loaders_mutex.load() == nullptr) g_loaders_mutex = find_loaders_mutex();
  pthread_mutex_t* mutex = g_loaders_mutex;
  if (mutex == nullptr) return;  // the caller's own calls will wait, for as long as it takes
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);
  if (!g_loader_stuck) ++deadline.tv_sec;
  refused_ = pthread_mutex_timedlock(mutex, &deadline) != 0;
  g_loader_stuck = refused_;
  if (!refused_) held_ = mutex;
}

LoaderLock::~LoaderLock() {
  if (held_ != nullptr) pthread_mutex_unlock(held_);
}

Export find_export(std::string_view symbol) { return search_modules(symbol, nullptr); }

Export find_next_export(std::string_view symbol) { return search_modules(symbol, _DYNAMIC); }

void* export_of(void* handle, std::string_view symbol) {
  const auto* module = static_cast<const link_map*>(handle);
  return SymbolTable(module->l_addr, module->l_ld).find(symbol).address;
}

bool may_define(const dl_phdr_info& module, std::string_view symbol) {
  const SymbolTable table(module);
  return !table.searchable() || table.definition(symbol) != nullptr;
}

}  // namespace memguard

// Another library may take the addresses of one that is unloaded, and asking the loader at every call would
// take its lock. Unlike dlopen and dlsym, this function does not care who calls it.
extern "C" [[gnu::visibility("default")]] int dlclose(void* handle) noexcept {
  using namespace memguard;
  using Dlclose = int (*)(void*);
  static constinit std::atomic<Dlclose> next{nullptr};
  if (next.load() == nullptr) next = reinterpret_cast<Dlclose>(plain_dlsym(RTLD_NEXT, "dlclose"));
  g_dlcloses += 1;
  const int result = next.load()(handle);
  g_dlcloses += kDlclosesInProgress;  // ends this call, and carries into the high bits
  return result;
}
