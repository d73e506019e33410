// Leads each caller to its own library. A process may hold several cuBLAS or NCCL libraries, and a handle
// works only in the one that made it.
#pragma once

#include "analysis/core/address.h"
#include "interpose/attach/entry_point.h"

namespace memguard::libraries {

inline constexpr size_t kMostVersions = 3;
inline constexpr size_t kCompanions = 3;

struct Family : Library {
  std::array<const char*, kMostVersions> versions;  // of its symbols, as in exports.map
  std::array<const char*, kCompanions> companions;  // the functions that memguard asks about a call
  std::string_view amd_prefix;  // of the file of AMD's library with the same names, if any

  // Whether the function lies in a library that is named as this family's are.
  bool holds(void* function) const;
};

inline const Family& family_of(const Route& route) { return static_cast<const Family&>(*route.library); }

// How a call came in.
struct Arrival {
  const Route* route;
  const char* version = nullptr;  // of the symbol that a linked caller asked for; null if it named none
  Address caller = 0;             // a linked caller's return address
  void* function = nullptr;       // what a caller who used dlsym found

  bool operator==(const Arrival&) const = default;
};

// What the call would have reached without memguard, with the companions of the same library. Null for none.
struct Target {
  std::atomic<void*> function{nullptr};
  std::array<std::atomic<void*>, kCompanions> companions{};
  std::atomic<bool> is_amds{false};
};

// It is `spare` if it could not be remembered.
const Target& target_of(const Arrival& arrival, Target& spare);

}  // namespace memguard::libraries
