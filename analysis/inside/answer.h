// The host's side of a sheet: it writes what a launch is told, and reads what the launch has answered.
#pragma once

#include <optional>
#include <span>

#include "analysis/inside/given.h"
#include "analysis/inside/pass.h"

namespace memguard::inside {

// What one suspect instruction has done.
struct Sighting {
  // A given block, by its number, and how many bytes from its start the instruction reaches: exactly for the
  // first 256 and for all of them, and otherwise too many.
  struct Reach {
    size_t block = 0;
    Size bytes = 0;
  };
  uint32_t tag = 0;
  uint32_t deeds = 0;
  std::optional<Reach> lowest;
  std::optional<Reach> highest;
  Range outside;
  std::optional<Address> unwritten;
};

struct Answer {
  std::vector<Sighting> sightings;
  std::vector<Address> loaded;  // the values that may be addresses
  std::vector<uint32_t> deeds;  // on each given block, if it was asked for
  bool loaded_all = true;       // or else there may be others
  bool moved_fill = false;
};

class SheetLayout {
 public:
  // `code` is the kernel's length in bytes.
  SheetLayout(Size code, size_t blocks);

  Size bytes() const;
  struct Wishes {
    bool neighbours = false;  // how far each instruction goes in blocks that border each other
    bool all_deeds = false;
  };
  // `answer` is the address at which the device has that.
  void write(const Given& given, Wishes wishes, Address answer, std::vector<Bounds>& image) const;
  Pass pass(const Given& given, Address sheet, uint64_t grid) const {
    return pass_to_sheet(sheet, homes_, given.may_peek, grid);
  }
  Answer read(const Given& given, Sheet& answer) const;

 private:
  uint32_t homes_;
  size_t blocks_;
};

// The offset in its kernel of the instruction with that tag. `start` is the kernel's address.
constexpr Size offset_of(uint32_t tag, Address start) { return Size{(tag - (start >> 4)) & 0x7fffffff} << 4; }

}  // namespace memguard::inside
