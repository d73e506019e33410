#include "interpose/stacks/symbols.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "interpose/stacks/modules.h"
#include "interpose/stacks/source_lines.h"

namespace memguard {
namespace {

using Bytes = std::span<const std::byte>;

// Every offset in the file is checked before it is followed.
class ElfFile {
 public:
  explicit ElfFile(const std::string& path) : fd_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status {};
    if (fd_ < 0 || fstat(fd_, &status) != 0 || !S_ISREG(status.st_mode)) return;
    void* memory = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, fd_, 0);
    if (memory == MAP_FAILED) return;
    bytes_ = {static_cast<const std::byte*>(memory), static_cast<size_t>(status.st_size)};
    const auto header = array<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr));
    if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0) return;
    sections_ = array<Elf64_Shdr>(header[0].e_shoff, header[0].e_shnum * sizeof(Elf64_Shdr));
    section_names_ = header[0].e_shstrndx;
  }
  ElfFile(const ElfFile&) = delete;
  ElfFile& operator=(const ElfFile&) = delete;
  ~ElfFile() {
    if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
    if (fd_ >= 0) close(fd_);
  }

  int fd() const { return fd_; }

  std::string build_id() const {
    std::string id;
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type == SHT_NOTE && id.empty())
        id = build_id_in(array<std::byte>(section.sh_offset, section.sh_size), section.sh_addralign);
    }
    return id;
  }

  bool has_section(std::string_view name) const {
    return std::any_of(sections_.begin(), sections_.end(), [&](const Elf64_Shdr& section) {
      return text(section_names_, section.sh_name) == name;
    });
  }

  template <class Visit>
  void each_symbol(unsigned type, Visit visit) const {
    const uint32_t wanted = has_section(".symtab") ? SHT_SYMTAB : SHT_DYNSYM;
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != wanted) continue;
      for (const Elf64_Sym& symbol : array<Elf64_Sym>(section.sh_offset, section.sh_size)) {
        if (ELF64_ST_TYPE(symbol.st_info) != type || symbol.st_shndx == SHN_UNDEF) continue;
        visit(Range::of(symbol.st_value, symbol.st_size),
              [&] { return text(section.sh_link, symbol.st_name); });
      }
    }
  }

 private:
  template <class T>
  std::span<const T> array(uint64_t offset, uint64_t size) const {
    if (offset > bytes_.size() || size > bytes_.size() - offset || offset % alignof(T) != 0) return {};
    return {reinterpret_cast<const T*>(bytes_.data() + offset), size / sizeof(T)};
  }

  std::string_view text(size_t section, size_t offset) const {
    if (section >= sections_.size()) return {};
    const auto letters = array<char>(sections_[section].sh_offset, sections_[section].sh_size);
    if (offset >= letters.size()) return {};
    return {&letters[offset], strnlen(&letters[offset], letters.size() - offset)};
  }

  int fd_;
  Bytes bytes_;
  std::span<const Elf64_Shdr> sections_;
  size_t section_names_ = 0;
};

}  // namespace

void resolve(Stack& stack) {
  std::map<std::pair<std::string_view, std::string_view>, std::vector<Frame*>> by_module;
  for (Frame& frame : stack) {
    if (frame.module.starts_with('/')) by_module[{frame.module, frame.build_id}].push_back(&frame);
  }
  for (const auto& group : by_module) {
    const std::vector<Frame*>& frames = group.second;
    const ElfFile file(frames[0]->module);
    if (file.build_id() != frames[0]->build_id) continue;
    file.each_symbol(STT_FUNC, [&](Range code, const auto& name) {
      for (Frame* frame : frames) {
        if (code.contains(frame->offset - 1) && frame->function.empty()) frame->function = demangled(name());
      }
    });
    if (file.has_section(".debug_line")) add_source_lines(file.fd(), frames);
  }
}

std::optional<Variable> variable_at(Address address) {
  Dl_info place{};
  link_map* module = nullptr;
  if (dladdr1(pointer_to(address), &place, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) == 0)
    return std::nullopt;
  std::optional<Variable> found;
  const ElfFile file(*module->l_name != '\0' ? module->l_name : program_path());
  file.each_symbol(STT_OBJECT, [&](Range bytes, const auto& name) {
    if (!bytes.empty() && bytes.begin == address - module->l_addr) found = {demangled(name()), bytes.size()};
  });
  return found;
}

}  // namespace memguard
