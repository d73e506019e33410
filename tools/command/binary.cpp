#include "tools/command/binary.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "analysis/stack.h"
#include "tools/command/terminal.h"

namespace memguard::command {
namespace {

std::string function_name(const char* symbol) { return symbol != nullptr ? demangled(symbol) : ""; }

const char* text_of(Dwarf_Die* entry, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(entry, name, &attribute));
}

uint64_t number_of(Dwarf_Die* entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  return dwarf_formudata(dwarf_attr(entry, name, &attribute), &number) == 0 ? number : 0;
}

std::string source_path(Dwarf_Die* unit, const char* file) {
  if (file == nullptr) return {};
  const char* folder = text_of(unit, DW_AT_comp_dir);
  const bool relative = *file != '/' && folder != nullptr && *folder == '/';
  const std::string path = relative ? concat(folder, '/', file) : file;
  const std::unique_ptr<char, void (*)(void*)> real(
      path.starts_with('/') && path.find("./") != std::string::npos ? realpath(path.c_str(), nullptr)
                                                                    : nullptr,
      std::free);
  return real ? real.get() : path;
}

// Collects the function that holds `address`, then the calls inlined there. Not dwarf_getscopes(): that
// misses a lambda, whose entry lies inside that of a function which does not hold its code.
bool find_functions(Dwarf_Die* parent, uint64_t address, int depth, std::vector<Dwarf_Die>& functions) {
  constexpr int kDeepest = 256;
  Dwarf_Die child;
  if (depth > kDeepest || dwarf_child(parent, &child) != 0) return false;
  do {
    const int tag = dwarf_tag(&child);
    const bool found =
        (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine) && dwarf_haspc(&child, address) == 1;
    if (found) functions.push_back(child);
    if (find_functions(&child, address, depth + 1, functions) || found) return true;
  } while (dwarf_siblingof(&child, &child) == 0);
  return false;
}

}  // namespace

std::unique_ptr<Binary> Binary::open(const std::string& path) {
  // A log may name anything, a pipe or a device too, and even opening those can have effects.
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return nullptr;
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  elf_version(EV_CURRENT);
  Elf* elf = elf_begin(descriptor, ELF_C_READ_MMAP, nullptr);
  const bool usable = elf_kind(elf) == ELF_K_ELF && elf_cntl(elf, ELF_C_FDREAD) == 0;
  close(descriptor);
  if (!usable) {
    elf_end(elf);
    return nullptr;
  }
  return std::unique_ptr<Binary>(
      new Binary(elf, status.st_mtim.tv_sec * 1'000'000 + status.st_mtim.tv_nsec / 1000));
}

Binary::Binary(Elf* elf, uint64_t modified)
    : elf_(elf), dwarf_(dwarf_begin_elf(elf, DWARF_C_READ, nullptr)), modified_(modified) {}

Binary::~Binary() {
  dwarf_end(dwarf_);
  elf_end(elf_);
}

std::string Binary::build_id() const {
  const void* bytes = nullptr;
  const ssize_t size = dwelf_elf_gnu_build_id(elf_, &bytes);
  std::string hex;
  for (ssize_t i = 0; i < size; ++i) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    const unsigned byte = static_cast<const unsigned char*>(bytes)[i];
    append(hex, kDigits[byte / 16], kDigits[byte % 16]);
  }
  return hex;
}

std::string Binary::debug_link() const {
  GElf_Word checksum = 0;
  const char* name = dwelf_elf_gnu_debuglink(elf_, &checksum);
  return name != nullptr ? name : "";
}

bool Binary::has_loader() const {
  GElf_Phdr segment;
  for (int i = 0; gelf_getphdr(elf_, i, &segment) != nullptr; ++i) {
    if (segment.p_type == PT_INTERP) return true;
  }
  return false;
}

std::string Binary::symbol_at(uint64_t address) const {
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_, section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr) continue;
    if (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM) continue;
    Elf_Data* data = elf_getdata(section, nullptr);
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(data, i, &symbol) != nullptr; ++i) {
      if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
          address - symbol.st_value < symbol.st_size) {
        return function_name(elf_strptr(elf_, header.sh_link, symbol.st_name));
      }
    }
  }
  return {};
}

// Clang writes no .debug_aranges, which is all that dwarf_addrdie() consults.
void Binary::index_units() {
  Dwarf_Die unit;
  for (Dwarf_CU* cursor = nullptr;
       dwarf_get_units(dwarf_, cursor, &cursor, nullptr, nullptr, &unit, nullptr) == 0;) {
    Dwarf_Addr base = 0;
    Dwarf_Addr begin = 0;
    Dwarf_Addr end = 0;
    for (ptrdiff_t next = 0; (next = dwarf_ranges(&unit, next, &base, &begin, &end)) > 0;) {
      // The linker moves the ranges of discarded functions to address 0 or 1.
      if (begin > 1) spans_.push_back({begin, end, unit});
    }
  }
}

logs::Stack Binary::locate(uint64_t address) {
  if (dwarf_ != nullptr && spans_.empty()) index_units();
  const auto span = std::ranges::find_if(
      spans_, [&](const Span& one) { return one.begin <= address && address < one.end; });
  logs::Stack frames(1);
  std::vector<Dwarf_Die> functions;
  if (span != spans_.end()) {
    Dwarf_Die* unit = &span->unit;
    Dwarf_Line* row = dwarf_getsrc_die(unit, address);
    int line = 0;
    if (row != nullptr && dwarf_lineno(row, &line) == 0) {
      frames[0].file = source_path(unit, dwarf_linesrc(row, nullptr, nullptr));
      frames[0].line = line;
    }
    Dwarf_Files* files = nullptr;
    dwarf_getsrcfiles(unit, &files, nullptr);
    find_functions(unit, address, 0, functions);
    for (; functions.size() > 1; functions.pop_back()) {
      Dwarf_Die* call = &functions.back();
      const char* linked = text_of(call, DW_AT_linkage_name);
      frames.back().function = function_name(linked != nullptr ? linked : text_of(call, DW_AT_name));
      frames.back().inlined = true;
      frames.push_back({.file = source_path(
                            unit, dwarf_filesrc(files, number_of(call, DW_AT_call_file), nullptr, nullptr)),
                        .line = number_of(call, DW_AT_call_line)});
    }
  }
  // The symbol has the namespace and class, which the entry of a local function lacks.
  std::string& outermost = frames.back().function = symbol_at(address);
  if (outermost.empty() && !functions.empty()) outermost = function_name(text_of(&functions[0], DW_AT_name));
  return frames;
}

}  // namespace memguard::command
