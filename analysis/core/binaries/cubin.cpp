#include "analysis/core/binaries/cubin.h"

#include <algorithm>
#include <utility>

#include "analysis/core/binaries/binary.h"

namespace memguard {
namespace {

// Past the end it gives zeros.
class ByteReader {
 public:
  explicit ByteReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }
  const std::byte* position() const { return rest_.data(); }
  ByteReader take(uint64_t size) {
    const std::span part = rest_.first(std::min<uint64_t>(size, rest_.size()));
    rest_ = rest_.subspan(part.size());
    return ByteReader(part);
  }
  template <class Number>
  Number fixed() {
    Number number = 0;
    const std::span part = take(sizeof number).rest_;
    std::ranges::copy(part, reinterpret_cast<std::byte*>(&number));
    return number;
  }
  uint64_t leb128(bool is_signed = false) {
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = fixed<uint8_t>();
      number |= uint64_t{byte & 0x7fU} << shift;
      if ((byte & 0x80) != 0) continue;
      return is_signed && (byte & 0x40) != 0 && shift < 57 ? number | ~uint64_t{0} << (shift + 7) : number;
    }
    return number;
  }
  std::string text() {
    std::string text;
    while (const char letter = fixed<char>()) text += letter;
    return text;
  }

 private:
  std::span<const std::byte> rest_;
};

// One unit of DWARF 2 to 4, with NVIDIA's opcode for inlined calls.
class LineProgram {
 public:
  explicit LineProgram(ByteReader unit) : code_(unit) {
    const auto version = code_.fixed<uint16_t>();
    ByteReader header = code_.take(code_.fixed<uint32_t>());
    if (version < 2 || version > 4) return;
    step_ = header.fixed<uint8_t>();
    header.take(version == 4 ? 2 : 1);
    line_base_ = header.fixed<int8_t>();  // NOLINT(bugprone-signed-char-misuse): it is a number
    line_range_ = header.fixed<uint8_t>();
    operands_.resize(header.fixed<uint8_t>());
    for (size_t opcode = 1; opcode < operands_.size(); ++opcode) operands_[opcode] = header.fixed<uint8_t>();
    std::vector<std::string> folders(1);
    for (std::string folder; !(folder = header.text()).empty();) folders.push_back(folder + '/');
    for (std::string file; !(file = header.text()).empty(); header.leb128(), header.leb128()) {
      const uint64_t folder = header.leb128();
      files_.push_back(file.starts_with('/') || folder >= folders.size() ? file : folders[folder] + file);
    }
  }

  // In the sequence whose address is set at `start`.
  Stack lines_at(const std::byte* start, uint64_t offset) && {
    while (line_range_ != 0 && !code_.done()) {
      if (!run_opcode(start)) continue;
      if (is_wanted_ && row_.address > offset) return stack_of(rows_.size());
      rows_.push_back(row_);
      if (!std::exchange(has_ended_, false)) continue;
      if (is_wanted_) break;
      rows_.clear();
      row_ = {};
    }
    return {};
  }

 private:
  struct Row {
    uint64_t address = 0;
    uint64_t file = 1;
    uint64_t line = 1;
    uint64_t caller = 0;  // a row of the same sequence, counted from 1
  };

  // True if it makes a row.
  bool run_opcode(const std::byte* start) {
    enum : uint8_t {
      kExtended,
      kCopy,
      kAdvance,
      kAdvanceLine,
      kSetFile,
      kConstantAdvance = 8,
      kFixedAdvance
    };
    enum : uint8_t { kEnd = 1, kSetAddress, kInlinedCall = 0x90 };
    const auto opcode = code_.fixed<uint8_t>();
    if (opcode != kExtended && opcode >= operands_.size()) {
      const size_t both = opcode - operands_.size();
      row_.address += both / line_range_ * step_;
      row_.line += line_base_ + static_cast<int>(both % line_range_);
      return true;
    }
    switch (opcode) {
      case kExtended: {
        ByteReader operands = code_.take(code_.leb128());
        const auto extended = operands.fixed<uint8_t>();
        is_wanted_ = is_wanted_ || (extended == kSetAddress && operands.position() == start);
        // The driver may have put the kernel's own address there.
        if (extended == kSetAddress) row_.address = 0;
        if (extended == kInlinedCall) row_.caller = operands.leb128();
        return has_ended_ = extended == kEnd;
      }
      case kAdvance:
        row_.address += code_.leb128() * step_;
        break;
      case kAdvanceLine:
        row_.line += code_.leb128(true);
        break;
      case kSetFile:
        row_.file = code_.leb128();
        break;
      case kConstantAdvance:
        row_.address += (UINT8_MAX - operands_.size()) / line_range_ * step_;
        break;
      case kFixedAdvance:
        row_.address += code_.fixed<uint16_t>();
        break;
      default:
        for (unsigned i = 0; i < operands_[opcode]; ++i) code_.leb128();
    }
    return opcode == kCopy;
  }

  Stack stack_of(uint64_t number) const {
    Stack stack;
    for (uint64_t later = rows_.size() + 1; number != 0 && number < later;) {
      const Row& row = rows_[number - 1];
      if (row.file - 1 < files_.size() && row.line != 0)
        stack.push_back({.file = files_[row.file - 1], .line = row.line});
      later = std::exchange(number, row.caller);
    }
    return stack;
  }

  ByteReader code_;
  uint64_t step_ = 1;
  int line_base_ = 0;
  unsigned line_range_ = 0;
  std::vector<uint8_t> operands_;  // of each standard opcode
  std::vector<std::string> files_;
  std::vector<Row> rows_;
  Row row_;
  bool is_wanted_ = false;
  bool has_ended_ = false;
};

}  // namespace

Cubin::Cubin(std::span<const std::byte> image) {
  // The driver's copy need not be aligned.
  const std::vector<std::byte> aligned(
      image.begin(), address_of(image.data()) % alignof(Elf64_Ehdr) != 0 ? image.end() : image.begin());
  const std::unique_ptr<Binary> binary = Binary::over(aligned.empty() ? image : aligned);
  if (!binary) return;
  const std::span table = binary->section(".debug_line");
  table_.assign(table.begin(), table.end());
  for (const auto& [offset, symbol] : binary->relocations_of(".debug_line")) starts_.emplace(symbol, offset);
  launches_kernels_ = std::ranges::any_of(binary->imports(), [](std::string_view name) {
    return name.find("LaunchDevice") != std::string_view::npos ||
           name.find("GraphLaunch") != std::string_view::npos;
  });
}

Stack Cubin::lines_at(const std::string& kernel, uint64_t offset) const {
  const auto start = starts_.find(kernel);
  if (start == starts_.end() || start->second >= table_.size()) return {};
  for (ByteReader units(table_); !units.done();) {
    const ByteReader unit = units.take(units.fixed<uint32_t>());
    if (units.position() > &table_[start->second])
      return LineProgram(unit).lines_at(&table_[start->second], offset);
  }
  return {};
}

}  // namespace memguard
