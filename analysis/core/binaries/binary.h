// One ELF file, with its symbols and its debug information. The library and the command both read through it.
#pragma once

#include <elf.h>
#include <sys/stat.h>

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "analysis/core/address.h"
#include "analysis/core/binaries/dwarf.h"

namespace memguard {

// A name that is not a C++ symbol comes back as it is, less any version.
std::string demangled(std::string_view symbol);

struct Variable {
  std::string name;
  Size size = 0;
};

// Every offset in the file is checked before it is followed. It keeps no descriptor open. One thread at a
// time may use it.
class Binary {
 public:
  // Null unless `path` is a plain file in ELF format. Without `libdw` it gives no files and lines.
  static std::unique_ptr<Binary> open(const std::string& path, LibdwFinder libdw = nullptr);
  // The same for an image in memory, which must outlive it.
  static std::unique_ptr<Binary> over(std::span<const std::byte> image);
  Binary(const Binary&) = delete;
  Binary& operator=(const Binary&) = delete;
  ~Binary();

  // As it was when the file was opened.
  const struct stat& status() const { return status_; }
  std::string build_id() const;
  // The name of the file that its debug information was moved to; may be empty.
  std::string debug_link() const;
  // False for a static executable.
  bool has_loader() const;
  std::span<const std::byte> section(std::string_view name) const;
  // Offsets in that section, each with the symbol whose address belongs there.
  std::vector<std::pair<uint64_t, std::string_view>> relocations_of(std::string_view section) const;
  // The symbols that it uses and does not define.
  std::vector<std::string_view> imports() const;
  // Null if it has no lines.
  Dwarf* dwarf() const { return dwarf_.get(); }

  // The frame with its function, file and line, after a frame for each call that was inlined there. What the
  // file does not tell stays as it is. That takes hundreds of kilobytes of stack.
  Stack resolved(const Frame& frame);
  std::optional<Variable> variable_at(uint64_t address) const;

 private:
  struct Symbol {
    const Elf64_Sym* entry;
    uint32_t names;  // the section that holds its name
  };

  explicit Binary(const struct stat& status) : status_(status) {}
  bool read_header();
  template <class T>
  std::span<const T> array(uint64_t offset, uint64_t size) const;
  std::string_view text(size_t section, size_t offset) const;
  std::optional<size_t> section_named(std::string_view name) const;
  std::vector<Symbol> symbols(unsigned type) const;
  std::string_view function_at(uint64_t address);

  struct stat status_;
  std::span<const std::byte> bytes_;
  bool is_mapped_ = false;
  Elf64_Ehdr header_{};
  std::span<const Elf64_Shdr> sections_;
  std::optional<std::vector<Symbol>> functions_;  // the highest address first
  std::unique_ptr<Dwarf> dwarf_;
  std::map<uint64_t, Stack> known_;
};

// The GNU build id among ELF notes, in hex; empty if there is none.
std::string build_id_in(std::span<const std::byte> notes, size_t alignment);

}  // namespace memguard
