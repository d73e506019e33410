// Explains rejected calls that free, map or export memory, and faults of the GPU itself.
#pragma once

#include "analysis/explain/finding.h"

namespace memguard {

class KindSet {
 public:
  constexpr KindSet(std::initializer_list<Kind> kinds) {
    for (const Kind kind : kinds) bits_ |= 1U << static_cast<unsigned>(kind);
  }
  constexpr bool contains(Kind kind) const { return (bits_ >> static_cast<unsigned>(kind) & 1) != 0; }

 private:
  unsigned bits_ = 0;
};

struct FreeCall {
  Address address = 0;  // or a handle's value
  KindSet kinds;        // what this call can free
  Size size = 0;        // given only when a reservation is freed
};
void explain_bad_free(Finding& finding, const Table::View& table, Vendor vendor, const FreeCall& call);

struct MappingCall {
  enum class What : uint8_t { map, unmap, set_access, ipc_export };
  What what;
  Range range;
  uint64_t handle = 0;  // for `map`
  Size offset = 0;      // for `map`
  Size granule = 0;     // 0 if unknown
};
void explain_bad_mapping(Finding& finding, const Table::View& table, Vendor vendor, const MappingCall& call);

// Lists the ranges that ended last, since a kernel may have used one.
void explain_gpu_fault(Finding& finding, const Table::View& table);

}  // namespace memguard
