#include "analysis/core/binaries/dwarf.h"

#include <array>
#include <deque>
#include <map>
#include <new>

namespace memguard {
namespace {

// The few calls are declared here so that the library builds without elfutils. Their ABI has not changed
// since 2006.
using Die = std::array<void*, 4>;
using Attribute = std::array<void*, 3>;
constexpr int kTagInlinedCall = 0x1d;
constexpr int kTagFunction = 0x2e;
constexpr unsigned kName = 0x03;
constexpr unsigned kCompilationFolder = 0x1b;
constexpr unsigned kCallFile = 0x58;
constexpr unsigned kCallLine = 0x59;
constexpr unsigned kLinkageName = 0x6e;

struct Libdw {
  // Becomes whichever function pointer it initialises.
  struct Found {
    void* function;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(function);
    }
  };
  Found find(const char* symbol) {
    void* function = complete ? finder(symbol) : nullptr;
    complete = function != nullptr;
    return {function};
  }

  LibdwFinder finder;
  bool complete = true;
  void* (*begin)(int, int) = find("dwarf_begin");
  int (*end)(void*) = find("dwarf_end");
  void* (*on_no_memory)(void*, void (*)()) = find("dwarf_new_oom_handler");
  int (*next_unit)(void*, uint64_t, uint64_t*, size_t*, void*, void*, void*) = find("dwarf_nextcu");
  Die* (*die_at)(void*, uint64_t, Die*) = find("dwarf_offdie");
  ptrdiff_t (*next_range)(Die*, ptrdiff_t, uint64_t*, uint64_t*, uint64_t*) = find("dwarf_ranges");
  void* (*line_at)(Die*, uint64_t) = find("dwarf_getsrc_die");
  const char* (*file_of)(void*, void*, void*) = find("dwarf_linesrc");
  int (*number_of)(void*, int*) = find("dwarf_lineno");
  int (*first_child)(Die*, Die*) = find("dwarf_child");
  int (*next_sibling)(Die*, Die*) = find("dwarf_siblingof");
  int (*tag_of)(Die*) = find("dwarf_tag");
  Attribute* (*attribute_of)(Die*, unsigned, Attribute*) = find("dwarf_attr_integrate");
  const char* (*as_text)(Attribute*) = find("dwarf_formstring");
  int (*as_number)(Attribute*, uint64_t*) = find("dwarf_formudata");
  int (*files_of)(Die*, void**, size_t*) = find("dwarf_getsrcfiles");
  const char* (*file_at)(void*, size_t, void*, void*) = find("dwarf_filesrc");
};

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

// A unit, a function, or a call that was inlined.
struct Scope {
  Die die;
  Scope* caller = nullptr;
};

// Scopes by the code that they hold. An inner scope must be added after the one around it.
class ScopeIndex {
 public:
  Scope* add(const Libdw& dw, const Die& die, Scope* caller) {
    Scope* scope = &scopes_.emplace_back(Scope{die, caller});
    uint64_t base = 0;
    uint64_t begin = 0;
    uint64_t end = 0;
    for (ptrdiff_t next = 0; (next = dw.next_range(&scope->die, next, &base, &begin, &end)) > 0;) {
      // The linker moves the ranges of discarded functions to address 0 or 1.
      if (begin <= 1 || end <= begin) continue;
      const auto after = starts_.try_emplace(end, at(end)).first;
      starts_.erase(starts_.lower_bound(begin), after);
      starts_[begin] = scope;
    }
    return scope;
  }
  // The innermost; null if there is none.
  Scope* at(uint64_t address) const {
    const auto after = starts_.upper_bound(address);
    return after == starts_.begin() ? nullptr : std::prev(after)->second;
  }

 private:
  std::deque<Scope> scopes_;
  std::map<uint64_t, Scope*> starts_;  // each holds the code up to the next
};

// It keeps its own indices, since Clang writes no table of addresses, and dwarf_getscopes() searches a whole
// unit for each address.
class IndexedDwarf final : public Dwarf {
 public:
  IndexedDwarf(const Libdw& dw, void* session) : dw_(dw), session_(session, dw.end) {
    // By itself libdw would end the process.
    dw_.on_no_memory(session, [] { throw std::bad_alloc(); });
    uint64_t next = 0;
    size_t header = 0;
    for (uint64_t at = 0; dw_.next_unit(session, at, &next, &header, nullptr, nullptr, nullptr) == 0;
         at = next) {
      Die unit{};
      if (dw_.die_at(session, at + header, &unit) != nullptr) units_.add(dw_, unit, nullptr);
    }
  }

  Stack locate(uint64_t address) override {
    Stack frames(1);
    Scope* unit = units_.at(address);
    if (unit == nullptr) return frames;
    void* row = dw_.line_at(&unit->die, address);
    if (int line = 0; row != nullptr && dw_.number_of(row, &line) == 0) {
      frames[0].file = text_or_empty(dw_.file_of(row, nullptr, nullptr));
      frames[0].line = line;
    }
    const auto [functions, is_new] = functions_.try_emplace(unit);
    if (is_new) add_functions(unit->die, nullptr, 0, functions->second);
    void* files = nullptr;
    dw_.files_of(&unit->die, &files, nullptr);
    for (Scope* scope = functions->second.at(address); scope != nullptr; scope = scope->caller) {
      frames.back().function = name_of(scope->die);
      if (scope->caller == nullptr) break;
      frames.back().inlined = true;
      frames.push_back(
          {.file = text_or_empty(dw_.file_at(files, number(scope->die, kCallFile), nullptr, nullptr)),
           .line = number(scope->die, kCallLine)});
    }
    return frames;
  }

  std::string compilation_folder(uint64_t address) override {
    Scope* unit = units_.at(address);
    return unit != nullptr ? text(unit->die, kCompilationFolder) : "";
  }

 private:
  std::string text(Die& die, unsigned name) const {
    Attribute attribute{};
    return text_or_empty(dw_.as_text(dw_.attribute_of(&die, name, &attribute)));
  }
  uint64_t number(Die& die, unsigned name) const {
    Attribute attribute{};
    uint64_t value = 0;
    return dw_.as_number(dw_.attribute_of(&die, name, &attribute), &value) == 0 ? value : 0;
  }
  std::string name_of(Die& function) const {
    const std::string linked = text(function, kLinkageName);
    return linked.empty() ? text(function, kName) : linked;
  }

  // Every entry is entered, since a lambda's lies inside a function that does not hold its code.
  void add_functions(Die& parent, Scope* caller, int depth, ScopeIndex& index) const {
    constexpr int kDeepest = 256;
    Die child{};
    if (depth > kDeepest || dw_.first_child(&parent, &child) != 0) return;
    do {
      const int tag = dw_.tag_of(&child);
      Scope* scope = caller;
      if (tag == kTagFunction) scope = index.add(dw_, child, nullptr);
      if (tag == kTagInlinedCall) scope = index.add(dw_, child, caller);
      add_functions(child, scope, depth + 1, index);
    } while (dw_.next_sibling(&child, &child) == 0);
  }

  Libdw dw_;
  std::unique_ptr<void, int (*)(void*)> session_;
  ScopeIndex units_;
  std::map<const Scope*, ScopeIndex> functions_;  // of the units that were asked about
};

}  // namespace

std::unique_ptr<Dwarf> Dwarf::open(int descriptor, LibdwFinder finder) {
  const Libdw dw{finder};
  void* session = dw.complete ? dw.begin(descriptor, 0) : nullptr;
  return session != nullptr ? std::make_unique<IndexedDwarf>(dw, session) : nullptr;
}

}  // namespace memguard
