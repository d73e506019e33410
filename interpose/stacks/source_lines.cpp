#include "interpose/stacks/source_lines.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <array>
#include <memory>
#include <new>

#include "interpose/attach/entry_point.h"
#include "interpose/util/fork_gate.h"

namespace memguard {
namespace {

// The few calls are declared here so that the preload builds without elfutils. Their ABI has not changed
// since 2006.
struct Die {
  std::array<void*, 4> opaque;
};

struct Attribute {
  std::array<void*, 3> opaque;
};
constexpr int kTagInlinedCall = 0x1d;
constexpr unsigned kName = 0x03;
constexpr unsigned kCallFile = 0x58;
constexpr unsigned kCallLine = 0x59;
constexpr unsigned kLinkageName = 0x6e;

// libdw crashes if certain small allocations fail, so lines are left out when memory is short.
bool memory_is_plentiful() {
  constexpr size_t kPlenty = size_t{64} << 20;
  void* probe = mmap(nullptr, kPlenty, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return probe != MAP_FAILED && munmap(probe, kPlenty) == 0;
}

void* load_libdw() {
  const ForkGate gate;
  return dlopen("libdw.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
}

struct Libdw {
  void* handle = load_libdw();
  bool complete = handle != nullptr;

  template <class Function>
  Function* find(const char* symbol) {
    void* function = complete ? plain_dlsym(handle, symbol) : nullptr;
    complete = function != nullptr;
    return reinterpret_cast<Function*>(function);
  }

  void* (*begin)(int, int) = find<void*(int, int)>("dwarf_begin");
  int (*end)(void*) = find<int(void*)>("dwarf_end");
  void* (*on_no_memory)(void*, void (*)()) = find<void*(void*, void (*)())>("dwarf_new_oom_handler");
  int (*next_unit)(void*, uint64_t, uint64_t*, size_t*, uint64_t*, uint8_t*, uint8_t*) =
      find<int(void*, uint64_t, uint64_t*, size_t*, uint64_t*, uint8_t*, uint8_t*)>("dwarf_nextcu");
  Die* (*die_at)(void*, uint64_t, Die*) = find<Die*(void*, uint64_t, Die*)>("dwarf_offdie");
  int (*has_pc)(Die*, uint64_t) = find<int(Die*, uint64_t)>("dwarf_haspc");
  void* (*line_at)(Die*, uint64_t) = find<void*(Die*, uint64_t)>("dwarf_getsrc_die");
  const char* (*file_of)(void*, uint64_t*,
                         uint64_t*) = find<const char*(void*, uint64_t*, uint64_t*)>("dwarf_linesrc");
  int (*number_of)(void*, int*) = find<int(void*, int*)>("dwarf_lineno");
  int (*first_child)(Die*, Die*) = find<int(Die*, Die*)>("dwarf_child");
  int (*next_sibling)(Die*, Die*) = find<int(Die*, Die*)>("dwarf_siblingof");
  int (*tag_of)(Die*) = find<int(Die*)>("dwarf_tag");
  Attribute* (*attribute_of)(Die*, unsigned, Attribute*) =
      find<Attribute*(Die*, unsigned, Attribute*)>("dwarf_attr_integrate");
  const char* (*as_text)(Attribute*) = find<const char*(Attribute*)>("dwarf_formstring");
  int (*as_number)(Attribute*, uint64_t*) = find<int(Attribute*, uint64_t*)>("dwarf_formudata");
  int (*files_of)(Die*, void**, size_t*) = find<int(Die*, void**, size_t*)>("dwarf_getsrcfiles");
  const char* (*file_at)(void*, size_t, uint64_t*,
                         uint64_t*) = find<const char*(void*, size_t, uint64_t*, uint64_t*)>("dwarf_filesrc");

  const char* text(Die& entry, unsigned name) const {
    Attribute attribute{};
    return as_text(attribute_of(&entry, name, &attribute));
  }
  uint64_t number(Die& entry, unsigned name) const {
    Attribute attribute{};
    uint64_t value = 0;
    return as_number(attribute_of(&entry, name, &attribute), &value) == 0 ? value : 0;
  }
};

// Innermost first. Every entry is searched, since a lambda's lies inside a function that does not hold its
// code.
bool find_inlined_calls(const Libdw& dw, Die& parent, uint64_t pc, int depth, std::vector<Die>& calls) {
  constexpr int kDeepest = 256;
  Die child{};
  if (depth > kDeepest || dw.first_child(&parent, &child) != 0) return false;
  do {
    const bool holds = dw.has_pc(&child, pc) > 0;
    if (!find_inlined_calls(dw, child, pc, depth + 1, calls) && !holds) continue;
    if (holds && dw.tag_of(&child) == kTagInlinedCall) calls.push_back(child);
    return true;
  } while (dw.next_sibling(&child, &child) == 0);
  return false;
}

// The line table gives the innermost function's line. The frame's own is that of the outermost inlined call.
void add_inlined(const Libdw& dw, Die& unit, Frame& frame) {
  std::vector<Die> calls;
  void* files = nullptr;
  find_inlined_calls(dw, unit, frame.offset - 1, 0, calls);
  if (dw.files_of(&unit, &files, nullptr) != 0) return;
  for (Die& call : calls) {
    const char* name = dw.text(call, kLinkageName);
    if (name == nullptr) name = dw.text(call, kName);
    const char* file = dw.file_at(files, dw.number(call, kCallFile), nullptr, nullptr);
    if (name == nullptr || file == nullptr) continue;
    frame.inlined.push_back(
        {frame.module, frame.build_id, frame.offset, demangled(name), frame.file, frame.line});
    frame.file = file;
    frame.line = dw.number(call, kCallLine);
  }
}

}  // namespace

void add_source_lines(int fd, std::span<Frame* const> frames) {
  if (!memory_is_plentiful()) return;
  const Libdw dw;
  if (!dw.complete) return void(dlerror());
  const std::unique_ptr<void, int (*)(void*)> dwarf(dw.begin(fd, 0), dw.end);
  // By itself libdw would end the process.
  if (dwarf) dw.on_no_memory(dwarf.get(), [] { throw std::bad_alloc(); });
  uint64_t next = 0;
  size_t header = 0;
  // Unit by unit, because Clang writes no address table by default.
  for (uint64_t at = 0;
       dwarf && dw.next_unit(dwarf.get(), at, &next, &header, nullptr, nullptr, nullptr) == 0; at = next) {
    Die unit{};
    if (dw.die_at(dwarf.get(), at + header, &unit) == nullptr) continue;
    for (Frame* frame : frames) {
      if (!frame->file.empty() || dw.has_pc(&unit, frame->offset - 1) <= 0) continue;
      void* line = dw.line_at(&unit, frame->offset - 1);
      const char* file = line != nullptr ? dw.file_of(line, nullptr, nullptr) : nullptr;
      int number = 0;
      if (file == nullptr || dw.number_of(line, &number) != 0) continue;
      frame->file = file;
      frame->line = number;
      add_inlined(dw, unit, *frame);
    }
  }
}

}  // namespace memguard
