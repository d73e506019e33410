// One ELF file, with its symbols and its debug information.
#pragma once

#include <elfutils/libdw.h>

#include <memory>
#include <string>
#include <vector>

#include "analysis/logs/records.h"

namespace memguard::command {

class Binary {
 public:
  // Null unless `path` is a plain file in ELF format.
  static std::unique_ptr<Binary> open(const std::string& path);
  Binary(const Binary&) = delete;
  Binary& operator=(const Binary&) = delete;
  ~Binary();

  std::string build_id() const;
  // The name of the file that its debug information was moved to; may be empty.
  std::string debug_link() const;
  uint64_t modified() const { return modified_; }  // microseconds since 1970
  // False for a static executable.
  bool has_loader() const;
  bool has_lines() const { return dwarf_ != nullptr; }

  // The function, file and line of `address`, and of each call that was inlined there; innermost
  // first. There is always one frame, and what is unknown in it is empty.
  logs::Stack locate(uint64_t address);

 private:
  struct Span {
    uint64_t begin;
    uint64_t end;
    Dwarf_Die unit;
  };

  Binary(Elf* elf, uint64_t modified);
  std::string symbol_at(uint64_t address) const;
  void index_units();

  Elf* elf_;
  Dwarf* dwarf_;
  uint64_t modified_;
  std::vector<Span> spans_;
};

}  // namespace memguard::command
