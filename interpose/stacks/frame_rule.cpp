#include "interpose/stacks/frame_rule.h"

#include <array>
#include <cstring>
#include <optional>

#include "interpose/util/fork_gate.h"

namespace {
struct FdeBases {
  void* text;
  void* data;
  void* function;
};
}  // namespace

// libgcc's search of the loaded modules' sorted FDE tables.
extern "C" const void* _Unwind_Find_FDE(void* pc, void* bases);

namespace memguard {
namespace {

// DWARF's numbers for the registers.
constexpr uint64_t kBp = 6;
constexpr uint64_t kSp = 7;
constexpr uint64_t kReturn = 16;

class Reader {
 public:
  explicit Reader(const uint8_t* at) : at_(at) {}

  const uint8_t* at() const { return at_; }
  void skip(uint64_t bytes) { at_ += bytes; }
  template <class T>
  T fixed() {
    T value;
    std::memcpy(&value, at_, sizeof value);
    at_ += sizeof value;
    return value;
  }
  uint64_t leb() { return read_leb(false); }
  int64_t signed_leb() { return static_cast<int64_t>(read_leb(true)); }
  void skip_pointer(uint8_t encoding) {
    constexpr std::array<uint8_t, 8> kSizes = {8, 0, 2, 4, 8};
    kSizes[encoding & 7] == 0 ? void(leb()) : skip(kSizes[encoding & 7]);
  }

 private:
  uint64_t read_leb(bool is_signed) {
    uint64_t value = 0;
    unsigned shift = 0;
    uint8_t byte = 0x80;
    for (; (byte & 0x80) != 0; shift += 7) value |= uint64_t{(byte = *at_++) & 0x7fU} << shift % 64;
    return is_signed && (byte & 0x40) != 0 && shift < 64 ? value | ~uint64_t{0} << shift : value;
  }

  const uint8_t* at_;
};

// Follows a call frame program, for the three values that a backtrace needs.
class RuleReader {
 public:
  RuleReader(Address function, Address target, uint64_t code_unit, int64_t data_unit)
      : location_(function), target_(target), code_unit_(code_unit), data_unit_(data_unit) {}

  bool run(Reader program, const uint8_t* end) {
    while (program.at() < end && location_ <= target_) {
      if (!step(program)) return false;
    }
    return true;
  }
  void end_of_preamble() { initial_ = row_; }

  FrameRule rule() const {
    const auto fits = [](int64_t bytes, int64_t most) {
      return bytes >= 0 && bytes % 8 == 0 && bytes / 8 <= most;
    };
    if (row_.return_address != -8 || row_.offset == 0 || !fits(row_.offset, FrameRule::kMostOffset))
      return {};
    const auto offset = static_cast<uint32_t>(row_.offset / 8);
    if (row_.base == kBelowBp && row_.bp == kAtBp) return {FrameRule::realigned, 0, offset};
    if ((row_.base != kSp && row_.base != kBp) || !fits(-row_.bp, FrameRule::kMostSavedBp)) return {};
    return {row_.base == kSp ? FrameRule::from_sp : FrameRule::from_bp, static_cast<uint32_t>(-row_.bp / 8),
            offset};
  }

 private:
  // A register is saved at a negative offset, or is one of these.
  static constexpr int64_t kUnchanged = 0;
  static constexpr int64_t kUndefined = 1;
  static constexpr int64_t kElsewhere = 2;
  static constexpr int64_t kAtBp = 3;
  // The base is a register, or one of these.
  static constexpr uint64_t kOtherBase = UINT64_MAX;
  static constexpr uint64_t kBelowBp = UINT64_MAX - 1;

  struct Row {
    uint64_t base = kOtherBase;
    int64_t offset = 0;
    int64_t bp = kUnchanged;
    int64_t return_address = kUnchanged;
  };

  bool save(uint64_t reg, int64_t where) {
    if (reg == kBp) row_.bp = where;
    if (reg == kReturn) row_.return_address = where;
    return reg != kSp;
  }
  bool define_base(uint64_t reg, int64_t offset) {
    row_.base = reg;
    row_.offset = offset;
    return true;
  }
  bool restore(uint64_t reg) { return save(reg, reg == kBp ? initial_.bp : initial_.return_address); }
  bool advance(uint64_t units) {
    location_ += units * code_unit_;
    return true;
  }
  int64_t scaled(uint64_t units) const { return static_cast<int64_t>(units) * data_unit_; }

  // Passes over an expression. GCC describes a realigned frame by rbp and an offset, with or without a load.
  static std::optional<int64_t> offset_from_bp(Reader& in, bool loaded) {
    constexpr uint8_t kBpPlus = 0x76;
    constexpr uint8_t kLoad = 0x06;
    const uint64_t size = in.leb();
    Reader expression = in;
    in.skip(size);
    if (size < 2 || expression.fixed<uint8_t>() != kBpPlus) return std::nullopt;
    const int64_t offset = expression.signed_leb();
    if (loaded && (expression.at() == in.at() || expression.fixed<uint8_t>() != kLoad)) return std::nullopt;
    return expression.at() == in.at() ? std::optional(offset) : std::nullopt;
  }

  bool step(Reader& in) {
    const auto code = in.fixed<uint8_t>();
    if (code >> 6 == 1) return advance(code & 63U);
    if (code >> 6 == 2) return save(code & 63U, scaled(in.leb()));
    if (code >> 6 == 3) return restore(code & 63U);
    constexpr uint32_t kStartWithRegister =
        0x7733e0;  // the codes 5 to 9, 0xc, 0xd, 0x10 to 0x12, 0x14 to 0x16
    const uint64_t reg = code < 32 && (kStartWithRegister >> code & 1) != 0 ? in.leb() : 0;
    switch (code) {
      case 0x00:  // nop
        return true;
      case 0x02:  // advance_loc1, 2 and 4
        return advance(in.fixed<uint8_t>());
      case 0x03:
        return advance(in.fixed<uint16_t>());
      case 0x04:
        return advance(in.fixed<uint32_t>());
      case 0x05:  // offset_extended
        return save(reg, scaled(in.leb()));
      case 0x06:  // restore_extended
        return restore(reg);
      case 0x07:  // undefined
        return save(reg, kUndefined);
      case 0x08:  // same_value
        return save(reg, kUnchanged);
      case 0x09:  // register, val_offset and val_offset_sf
      case 0x14:
      case 0x15:
        in.leb();
        return save(reg, kElsewhere);
      case 0x0a:  // remember_state
        if (depth_ == remembered_.size()) return false;
        remembered_[depth_++] = row_;
        return true;
      case 0x0b:  // restore_state
        if (depth_ == 0) return false;
        row_ = remembered_[--depth_];
        return true;
      case 0x0c:  // def_cfa
        return define_base(reg, static_cast<int64_t>(in.leb()));
      case 0x0d:  // def_cfa_register
        return define_base(reg, row_.offset);
      case 0x0e:  // def_cfa_offset
        return define_base(row_.base, static_cast<int64_t>(in.leb()));
      case 0x0f:  // def_cfa_expression
        if (const std::optional<int64_t> offset = offset_from_bp(in, true))
          return define_base(kBelowBp, -*offset);
        return define_base(kOtherBase, 0);
      case 0x10:  // expression
        return save(reg, offset_from_bp(in, false) == 0 ? kAtBp : kElsewhere);
      case 0x16:  // val_expression
        in.skip(in.leb());
        return save(reg, kElsewhere);
      case 0x11:  // offset_extended_sf
        return save(reg, in.signed_leb() * data_unit_);
      case 0x12:  // def_cfa_sf
        return define_base(reg, in.signed_leb() * data_unit_);
      case 0x13:  // def_cfa_offset_sf
        return define_base(row_.base, in.signed_leb() * data_unit_);
      case 0x2e:  // GNU_args_size
        in.leb();
        return true;
      default:
        return false;
    }
  }

  Address location_;
  Address target_;
  uint64_t code_unit_;
  int64_t data_unit_;
  Row row_;
  Row initial_;
  std::array<Row, 8> remembered_;
  size_t depth_ = 0;
};

}  // namespace

FrameRule frame_rule_at(Address return_address) {
  FdeBases bases{};
  const Address call = return_address - 1;
  const ForkGate gate;  // before glibc 2.35, this search walks the modules
  const auto* found = static_cast<const uint8_t*>(_Unwind_Find_FDE(pointer_to(call), &bases));
  if (found == nullptr) return {FrameRule::unknown_code};

  Reader fde(found);
  const uint8_t* fde_end = found + 4 + fde.fixed<uint32_t>();
  const uint8_t* cie_start = found + 4 - fde.fixed<uint32_t>();
  Reader cie(cie_start);
  const uint8_t* cie_end = cie_start + 4 + cie.fixed<uint32_t>();
  cie.skip(5);  // id and version
  const auto* augmentation = reinterpret_cast<const char*>(cie.at());
  if (*augmentation != 'z') return {};
  cie.skip(std::strlen(augmentation) + 1);
  const uint64_t code_unit = cie.leb();
  const int64_t data_unit = cie.signed_leb();
  if (cie.leb() != kReturn) return {};

  const uint64_t extra_size = cie.leb();
  Reader extra = cie;
  cie.skip(extra_size);
  uint8_t encoding = 0;
  for (const char* letter = augmentation + 1; *letter != '\0'; ++letter) {
    if (*letter == 'S') return {FrameRule::signal};
    if (*letter != 'R' && *letter != 'P' && *letter != 'L') return {};
    const auto byte = extra.fixed<uint8_t>();
    if (*letter == 'R') encoding = byte;
    if (*letter == 'P') extra.skip_pointer(byte);
  }
  fde.skip_pointer(encoding);
  fde.skip_pointer(encoding);
  fde.skip(fde.leb());

  RuleReader interpreter(address_of(bases.function), call, code_unit, data_unit);
  if (!interpreter.run(cie, cie_end)) return {};
  interpreter.end_of_preamble();
  return interpreter.run(fde, fde_end) ? interpreter.rule() : FrameRule{};
}

}  // namespace memguard
