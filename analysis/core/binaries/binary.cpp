#include "analysis/core/binaries/binary.h"

#include <cxxabi.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace memguard {

std::string demangled(std::string_view symbol) {
  std::string name(symbol.substr(0, symbol.find('@')));
  if (!symbol.starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : name;
}

template <class T>
std::span<const T> Binary::array(uint64_t offset, uint64_t size) const {
  if (offset > bytes_.size() || size > bytes_.size() - offset || offset % alignof(T) != 0) return {};
  return {reinterpret_cast<const T*>(bytes_.data() + offset), size / sizeof(T)};
}

std::unique_ptr<Binary> Binary::open(const std::string& path, LibdwFinder libdw) {
  // A log may name anything, a pipe or a device too, and even opening those can have effects.
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return nullptr;
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor,
                                                                [](const int* fd) { close(*fd); });
  if (fstat(descriptor, &status) != 0) return nullptr;
  std::unique_ptr<Binary> binary(new Binary(status));
  void* memory = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (memory == MAP_FAILED) return nullptr;
  binary->bytes_ = {static_cast<const std::byte*>(memory), static_cast<size_t>(status.st_size)};
  binary->is_mapped_ = true;
  if (!binary->read_header()) return nullptr;
  if (libdw != nullptr && (binary->section_named(".debug_line") || binary->section_named(".zdebug_line")))
    binary->dwarf_ = Dwarf::open(descriptor, libdw);
  return binary;
}

std::unique_ptr<Binary> Binary::over(std::span<const std::byte> image) {
  std::unique_ptr<Binary> binary(new Binary({}));
  binary->bytes_ = image;
  return binary->read_header() ? std::move(binary) : nullptr;
}

bool Binary::read_header() {
  const auto header = array<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr));
  if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0 ||
      header[0].e_ident[EI_CLASS] != ELFCLASS64)
    return false;
  header_ = header[0];
  sections_ = array<Elf64_Shdr>(header_.e_shoff, header_.e_shnum * sizeof(Elf64_Shdr));
  return true;
}

Binary::~Binary() {
  if (is_mapped_) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

std::string_view Binary::text(size_t section, size_t offset) const {
  if (section >= sections_.size()) return {};
  const auto letters = array<char>(sections_[section].sh_offset, sections_[section].sh_size);
  if (offset >= letters.size()) return {};
  return {&letters[offset], strnlen(&letters[offset], letters.size() - offset)};
}

std::optional<size_t> Binary::section_named(std::string_view name) const {
  for (size_t i = 0; i < sections_.size(); ++i) {
    if (text(header_.e_shstrndx, sections_[i].sh_name) == name) return i;
  }
  return std::nullopt;
}

std::span<const std::byte> Binary::section(std::string_view name) const {
  const std::optional<size_t> found = section_named(name);
  return found ? array<std::byte>(sections_[*found].sh_offset, sections_[*found].sh_size)
               : std::span<const std::byte>();
}

// One with an addend begins as one without does.
std::vector<std::pair<uint64_t, std::string_view>> Binary::relocations_of(std::string_view section) const {
  std::vector<std::pair<uint64_t, std::string_view>> found;
  const std::optional<size_t> target = section_named(section);
  for (const Elf64_Shdr& list : sections_) {
    if ((list.sh_type != SHT_REL && list.sh_type != SHT_RELA) || list.sh_info != target ||
        list.sh_link >= sections_.size())
      continue;
    const Elf64_Shdr& table = sections_[list.sh_link];
    const auto symbols = array<Elf64_Sym>(table.sh_offset, table.sh_size);
    const auto words = array<uint64_t>(list.sh_offset, list.sh_size);
    for (size_t i = 0; i + 1 < words.size(); i += list.sh_type == SHT_REL ? 2 : 3) {
      if (const size_t symbol = ELF64_R_SYM(words[i + 1]); symbol < symbols.size())
        found.emplace_back(words[i], text(table.sh_link, symbols[symbol].st_name));
    }
  }
  return found;
}

std::vector<std::string_view> Binary::imports() const {
  std::vector<std::string_view> names;
  for (const Elf64_Shdr& table : sections_) {
    if (table.sh_type != SHT_SYMTAB) continue;
    for (const Elf64_Sym& symbol : array<Elf64_Sym>(table.sh_offset, table.sh_size)) {
      if (symbol.st_shndx == SHN_UNDEF) names.push_back(text(table.sh_link, symbol.st_name));
    }
  }
  return names;
}

std::string Binary::build_id() const {
  std::string id;
  for (const Elf64_Shdr& section : sections_) {
    if (section.sh_type == SHT_NOTE && id.empty())
      id = build_id_in(array<std::byte>(section.sh_offset, section.sh_size), section.sh_addralign);
  }
  return id;
}

std::string Binary::debug_link() const {
  return std::string(text(section_named(".gnu_debuglink").value_or(SIZE_MAX), 0));
}

bool Binary::has_loader() const {
  return std::ranges::any_of(array<Elf64_Phdr>(header_.e_phoff, header_.e_phnum * sizeof(Elf64_Phdr)),
                             [](const Elf64_Phdr& segment) { return segment.p_type == PT_INTERP; });
}

std::vector<Binary::Symbol> Binary::symbols(unsigned type) const {
  std::vector<Symbol> found;
  for (const Elf64_Shdr& section : sections_) {
    if (section.sh_type != SHT_SYMTAB && section.sh_type != SHT_DYNSYM) continue;
    for (const Elf64_Sym& symbol : array<Elf64_Sym>(section.sh_offset, section.sh_size)) {
      if (ELF64_ST_TYPE(symbol.st_info) == type && symbol.st_shndx != SHN_UNDEF && symbol.st_size != 0)
        found.push_back({&symbol, section.sh_link});
    }
  }
  return found;
}

// Only a symbol that spans the address counts: in a stripped library the nearest one is some other function.
std::string_view Binary::function_at(uint64_t address) {
  const auto start = [](const Symbol& symbol) { return symbol.entry->st_value; };
  if (!functions_) std::ranges::stable_sort(functions_.emplace(symbols(STT_FUNC)), std::greater(), start);
  const auto found = std::ranges::lower_bound(*functions_, address, std::greater(), start);
  const bool spans = found != functions_->end() && address - start(*found) < found->entry->st_size;
  return spans ? text(found->names, found->entry->st_name) : "";
}

Stack Binary::resolved(const Frame& frame) {
  constexpr size_t kMostKnown = 16384;
  if (known_.size() >= kMostKnown) known_.clear();
  const uint64_t address = frame.offset - 1;
  const auto [entry, is_new] = known_.try_emplace(address);
  if (is_new) {
    entry->second = dwarf_ ? dwarf_->locate(address) : Stack(1);
    // The symbol has the namespace and class, which the entry of a local function lacks.
    if (const std::string_view symbol = function_at(address); !symbol.empty())
      entry->second.back().function = symbol;
    for (Frame& found : entry->second) found.function = demangled(found.function);
  }
  Stack frames;
  for (const Frame& found : entry->second) {
    Frame& named = frames.emplace_back(frame);
    named.inlined = found.inlined;
    named.resolution = Resolution::kBinary;
    if (!found.function.empty() || found.inlined) named.function = found.function;
    if (found.file.empty()) continue;
    named.file = found.file;
    named.line = found.line;
    named.is_quotable = true;
  }
  return frames;
}

std::optional<Variable> Binary::variable_at(uint64_t address) const {
  for (const Symbol& symbol : symbols(STT_OBJECT)) {
    if (symbol.entry->st_value == address)
      return Variable{demangled(text(symbol.names, symbol.entry->st_name)), symbol.entry->st_size};
  }
  return std::nullopt;
}

std::string build_id_in(std::span<const std::byte> notes, size_t alignment) {
  const auto aligned = [unit = size_t{alignment == 8 ? 8U : 4U}](size_t size) {
    return (size + unit - 1) / unit * unit;
  };
  for (Elf64_Nhdr note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t start = aligned(sizeof note + note.n_namesz);
    if (start + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 &&
        std::memcmp(&notes[sizeof note], "GNU", 4) == 0) {
      const auto* id = reinterpret_cast<const unsigned char*>(notes.data() + start);
      return fmt::format("{:02x}", fmt::join(id, id + note.n_descsz, ""));
    }
    notes = notes.subspan(std::min(notes.size(), aligned(start + note.n_descsz)));
  }
  return {};
}

}  // namespace memguard
