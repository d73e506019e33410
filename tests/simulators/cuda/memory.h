// The table of every range that the driver knows.
#pragma once

#include <array>
#include <map>
#include <memory>

#include "tests/simulators/cuda/device.h"
#include "tests/simulators/cuda/heap.h"
#include "tests/simulators/cuda/work.h"

namespace memguard::sim {

enum class Kind { kPlain, kGlobal, kManaged, kPool, kGraph, kImported, kMapping, kPinned, kRegistered };

struct Region {
  Address end() const { return base + size; }
  bool on_host() const { return kind == Kind::kPinned || kind == Kind::kRegistered || located_on_host; }
  bool allows(CUdevice user, CUmemAccess_flags need) const { return (access[user] & need) == need; }

  Kind kind = Kind::kPlain;
  Address base = 0;
  size_t size = 0;
  CUdevice device = 0;
  Context* context = nullptr;  // whose end is the region's too, if any
  std::byte* bytes = nullptr;
  std::shared_ptr<Backing> backing;
  std::shared_ptr<Lease> lease;
  std::shared_ptr<void> owner;  // by kind: the Pool, GraphBlock, physical handle, Import or page pin
  std::array<CUmemAccess_flags, kDevices> access{CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  unsigned flags = 0;
  unsigned long long id = 0;
  bool sync_memops = false;
  bool free_is_queued = false;
  bool located_on_host = false;                                   // for a pool's block or a mapping
  CUmemAccess_flags host_access = CU_MEM_ACCESS_FLAGS_PROT_NONE;  // of a mapping
  bool allocated = true;  // false for a graph's block outside its lifetime
};

using Regions = std::map<Address, Region>;

Region& add_region(Region region);
Region& add_block(Kind kind, std::shared_ptr<Lease> lease, size_t size, CUdevice device, Context* context);
void remove_region(Address base);
Region* find_region(Address address);
bool any_region_in(Address base, size_t size);

/// The region that starts at `base`. Fails with "invalid value" if there is none.
Region& region_at(Address base);

/// A block of plain, global, managed or pinned memory.
Region& allocate(Context& context, Kind kind, size_t size);
void free_region(Region& region);

void release_memory(Context& context);

/// Copies need fewer rights than this: the driver stages them.
bool kernel_may_use(const Region& region, CUmemAccess_flags need, Context& context);

/// The reservation that holds an address, or null.
const AddressRange* find_reservation(Address address);

/// What an allocation node owns: addresses for as long as any graph has the node.
class GraphBlock : public std::enable_shared_from_this<GraphBlock> {
 public:
  GraphBlock(CUdevice device, size_t size);
  GraphBlock(const GraphBlock&) = delete;
  ~GraphBlock();

  Address base() const { return base_; }
  bool allocated() const { return region_at(base_).allocated; }
  void allocate();
  void free();

 private:
  Address base_;
};

Work allocation_work(CUdevice device, size_t size);
Work free_work(CUdeviceptr address);
void free_pool_block(Region& region);
CUmemAccess_flags pool_access(const Region& block, CUdevice device);

}  // namespace memguard::sim
