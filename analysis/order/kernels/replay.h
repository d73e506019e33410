// What a graph does to memory at each launch: its nodes' pointers, each once, with the blocks that they named
// when they were set.
#pragma once

#include <map>

#include "analysis/order/accesses/access_list.h"
#include "analysis/order/kernels/stale.h"

namespace memguard {

class Replay {
 public:
  explicit Replay(Table& table) : table_(table) {}

  // A `sign` of 1 adds a node, and -1 takes it out again.
  void change(const KernelNode& node, int sign);
  void change(const Use& copy, int sign);

  // `stale` gets the pointers that may name memory that has ended.
  void add_to(AccessList& list, std::vector<Use>& stale);
  bool has_opaque_kernel() const { return opaque_kernels_ != 0; }

 private:
  struct Pointer {
    // Its block or allocation, for as long as that keeps the serial. Null if it had none in that generation
    // of the table.
    Stamp* stamp = nullptr;
    uint64_t version = 0;
    MemoryAccess access;  // of the last launch, if that had this stamp
    KernelArgument argument;
    ArgumentSlot slot;
    bool is_captured = false;  // it stands for that very block, whatever else comes to lie there
    uint32_t nodes = 0;
    const Kernel* kernel = nullptr;
  };
  using Key = std::tuple<Address, Size, Role, bool>;
  static Key key_of(const Pointer& pointer) {
    return {pointer.argument.address, pointer.argument.size, pointer.slot.role, pointer.kernel != nullptr};
  }

  void change(Pointer pointer, int sign);
  void find(Pointer& pointer);
  [[gnu::noinline]] void add_anew(Pointer& pointer, AccessList& list, std::vector<Use>& stale);
  std::optional<Use> find_again(Pointer& pointer);

  Table& table_;
  std::vector<Pointer> pointers_;
  std::map<Key, size_t> places_;  // among those
  std::vector<Transfer> with_rows_;
  int opaque_kernels_ = 0;
};

}  // namespace memguard
