#include "interpose/attach/import_slots.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <span>

#include "analysis/core/address.h"

namespace memguard {
namespace {

struct Search {
  Address inside;
  const char* symbol;
  void* (*replacement)(void*);
};

template <class T>
T* at(Address address) {
  return static_cast<T*>(pointer_to(address));
}

void replace(Address slot, Range library, Range read_only, const Search& search) {
  const Size page = sysconf(_SC_PAGESIZE);
  void* start = pointer_to(slot - slot % page);
  // The loader leaves a last, partial page writable.
  const bool closed = slot >= read_only.begin && slot < read_only.end - read_only.end % page;
  if (closed && mprotect(start, page, PROT_READ | PROT_WRITE) != 0) return;
  const std::atomic_ref entry(*at<void*>(slot));
  // Until it is bound, the slot leads to a stub in the library itself.
  entry = search.replacement(library.contains(address_of(entry.load())) ? nullptr : entry.load());
  if (closed) mprotect(start, page, PROT_READ);
}

int visit(dl_phdr_info* library, size_t, void* data) {
  const Search& search = *static_cast<Search*>(data);
  const Address base = library->dlpi_addr;
  Range whole{kLastAddress, 0};
  Range read_only;
  const Elf64_Dyn* dynamic = nullptr;
  for (const Elf64_Phdr& header : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    const Range range = Range::of(base + header.p_vaddr, header.p_memsz);
    if (header.p_type == PT_LOAD)
      whole = {std::min(whole.begin, range.begin), std::max(whole.end, range.end)};
    if (header.p_type == PT_GNU_RELRO) read_only = range;
    if (header.p_type == PT_DYNAMIC) dynamic = at<Elf64_Dyn>(range.begin);
  }
  if (!whole.contains(search.inside) || dynamic == nullptr) return 0;

  std::array<uint64_t, DT_NUM> tags{};
  for (; dynamic->d_tag != DT_NULL; ++dynamic) {
    if (dynamic->d_tag < DT_NUM) tags[dynamic->d_tag] = dynamic->d_un.d_val;
  }
  if (!whole.contains(tags[DT_JMPREL]) || !whole.contains(tags[DT_SYMTAB]) ||
      !whole.contains(tags[DT_STRTAB]))
    return 1;
  for (const Elf64_Rela& call :
       std::span(at<Elf64_Rela>(tags[DT_JMPREL]), tags[DT_PLTRELSZ] / sizeof(Elf64_Rela))) {
    const Elf64_Sym& symbol = at<Elf64_Sym>(tags[DT_SYMTAB])[ELF64_R_SYM(call.r_info)];
    if (std::strcmp(at<char>(tags[DT_STRTAB]) + symbol.st_name, search.symbol) == 0)
      replace(base + call.r_offset, whole, read_only, search);
  }
  return 1;
}

}  // namespace

void replace_import(const void* inside, const char* symbol, void* (*replacement)(void*)) {
  Search search{address_of(inside), symbol, replacement};
  dl_iterate_phdr(visit, &search);
}

}  // namespace memguard
