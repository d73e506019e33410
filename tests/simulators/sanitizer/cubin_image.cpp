#include "tests/simulators/sanitizer/cubin_image.h"

#include <elf.h>

#include <array>

namespace memguard::sim {
namespace {

using namespace std::string_literals;

template <class Value>
std::string bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// In three bytes, whatever its size or sign.
std::string leb128(int64_t number) {
  return {static_cast<char>(number | 0x80), static_cast<char>(number >> 7 | 0x80),
          static_cast<char>(number >> 14 & 0x7f)};
}

struct Sections {
  std::string names = "\0.strtab\0.symtab\0.debug_line\0.rela.debug_line\0"s;
  std::string symbols = bytes_of(Elf64_Sym{});
  std::string lines;
  std::string relocations;
};

void add_sequence(const Ptx::Kernel& kernel, Sections& sections) {
  const size_t symbol = sections.symbols.size() / sizeof(Elf64_Sym);
  sections.symbols += bytes_of(Elf64_Sym{static_cast<Elf64_Word>(sections.names.size()),
                                         ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, SHN_ABS});
  sections.names += kernel.name + '\0';
  sections.lines += "\0\x09\x02"s;
  sections.relocations += bytes_of(Elf64_Rela{sections.lines.size(), ELF64_R_INFO(symbol, 2), 0});
  sections.lines += bytes_of(uint64_t{0});
  int64_t line = 1;
  for (const Ptx::Instruction& instruction : kernel.body) {
    sections.lines += '\4' + leb128(instruction.file) + '\3' + leb128(instruction.line - line) + "\1\2" +
                      leb128(kInstructionSize);
    line = instruction.line;
  }
  sections.lines += "\0\1\1"s;
}

}  // namespace

std::string cubin_image(const Ptx& ptx) {
  Sections sections;
  std::string header = "\1\1\xfb\x0e\x0a\0\1\1\1\1\0\0\0\1\0"s;
  for (const auto& [number, path] : ptx.files) header += path + "\0\0\0\0"s;
  header += '\0';
  sections.lines =
      bytes_of(uint32_t{0}) + bytes_of(uint16_t{2}) + bytes_of(static_cast<uint32_t>(header.size())) + header;
  for (const auto& [name, kernel] : ptx.kernels) add_sequence(*kernel, sections);
  sections.lines.replace(0, 4, bytes_of(static_cast<uint32_t>(sections.lines.size() - 4)));

  std::string image(sizeof(Elf64_Ehdr), '\0');
  std::string headers = bytes_of(Elf64_Shdr{});
  const auto add = [&](const char* name, Elf64_Word type, const std::string& bytes, Elf64_Word link,
                       Elf64_Word info) {
    headers += bytes_of(Elf64_Shdr{static_cast<Elf64_Word>(sections.names.find(name)), type, 0, 0,
                                   image.size(), bytes.size(), link, info});
    image += bytes;
    image.resize((image.size() + 7) / 8 * 8);
  };
  add(".strtab", SHT_STRTAB, sections.names, 0, 0);
  add(".symtab", SHT_SYMTAB, sections.symbols, 1, 0);
  add(".debug_line", SHT_PROGBITS, sections.lines, 0, 0);
  add(".rela.debug_line", SHT_RELA, sections.relocations, 2, 3);
  const Elf64_Ehdr file{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                        .e_type = ET_EXEC,
                        .e_machine = EM_CUDA,
                        .e_shoff = image.size(),
                        .e_shentsize = sizeof(Elf64_Shdr),
                        .e_shnum = static_cast<Elf64_Half>(headers.size() / sizeof(Elf64_Shdr)),
                        .e_shstrndx = 1};
  return image.replace(0, sizeof file, bytes_of(file)) + headers;
}

}  // namespace memguard::sim
