// Copies and fills: which ones the driver accepts, and how their bytes move.
#pragma once

#include <vector>

#include "tests/simulators/cuda/memory.h"

namespace memguard::sim {

/// One end of a copy, as the program describes it.
struct Endpoint {
  CUmemorytype type{};
  Address address = 0;
  CUarray array = nullptr;
  size_t x = 0, y = 0, z = 0;
  size_t pitch = 0;
  size_t slice_rows = 0;
};

struct Extent {
  size_t width = 0, height = 1, depth = 1;
};

Work copy_work(const CUDA_MEMCPY3D& copy);
Work copy_work(const Endpoint& to, const Endpoint& from, const Extent& extent);
Work fill_work(const CUDA_MEMSET_NODE_PARAMS& fill);

enum class Checks {
  kCall,   // all of them
  kNode,   // a node may name a graph's block that is not allocated yet
  kShape,  // a captured fill's memory is not looked at until its graph is instantiated
  kNone,   // a graph launch trusts its nodes
};

/// A copy or fill, checked, and bound to the memory that its addresses hold now.
class Transfer {
 public:
  Transfer(const Work& work, const Context& context, Checks checks);

  bool empty() const { return extent_.width == 0 || extent_.height == 0 || extent_.depth == 0; }
  size_t bytes() const { return extent_.width * extent_.height * extent_.depth; }
  bool reads_pageable() const { return from_.pageable; }
  bool writes_pageable() const { return to_.pageable; }
  bool reads_host() const { return from_.on_host; }
  bool writes_host() const { return to_.on_host; }
  bool has_sync_memops() const { return to_.sync_memops || from_.sync_memops; }
  /// Of the device memory at either end, where that belongs to one.
  std::vector<Context*> contexts() const { return {to_.context, from_.context}; }

  /// Reads a host source now, so that the program may change it once the call returns.
  void stage_source();

  Task task() &&;

 private:
  struct Piece {
    Address base;
    size_t size;
    std::byte* bytes;
    std::shared_ptr<const void> keep;
  };

  struct Side {
    Address row(size_t index, size_t height) const {
      return first + index / height * slice + index % height * pitch;
    }

    /// The bytes from `address` on, at most `size`, that lie together. Faults if there are none.
    std::pair<std::byte*, size_t> run(Address address, size_t size) const;

    /// Mappings are looked up when the work runs, as a GPU's page tables are.
    void find_mapped_pieces(CUmemAccess_flags need);

    Address first = 0;
    size_t pitch = 0;
    size_t slice = 0;
    size_t span = 0;
    bool pageable = false;
    bool on_host = false;
    bool mapped = false;
    bool sync_memops = false;
    CUdevice device = kNoDevice;
    Context* context = nullptr;
    std::vector<const Region*> mappings;  // under the span that the driver checks; only while binding
    std::vector<Piece> pieces;
  };

  Side lay_out(Endpoint end) const;
  Side bind_array(Endpoint end) const;
  Side bind(const Endpoint& end, CUmemAccess_flags need, Checks checks) const;
  void check_rights(CUdevice current, bool names_contexts) const;
  void fill_row(Address to) const;
  void copy_bytes(Address to, Address from, size_t size) const;
  void run();

  Extent extent_;
  Side to_;
  Side from_;
  unsigned element_bytes_ = 0;  // of a fill
  unsigned value_ = 0;
};

/// Writes a copy's or fill's geometry to the trace.
void trace_geometry(const Work& work);

}  // namespace memguard::sim
