// The memory that the GPUs can address, and who may touch which part.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "tests/simulators/hsa/machine.h"

namespace hsa_standin {

inline size_t whole_pages(size_t size) { return (size + kPage - 1) / kPage * kPage; }

// Bytes of device memory. They lie in one sparse file, so that another process can map them too.
struct Storage {
  Agent owner;
  size_t offset;
  size_t size;
};

struct Region {
  uintptr_t base;
  size_t size;
  Agent owner;
  char* bytes;  // Where the CPU reaches them. Device addresses themselves are PROT_NONE.
  std::array<uint8_t, kLastGpu + 1> rights{};  // An hsa_access_permission_t for each agent.
  std::optional<Storage> storage;              // Set when freeing the region frees the bytes.
  bool mapped = false;                         // By the virtual memory calls.
};

// Hold lock() around every use.
class AddressSpace {
 public:
  static AddressSpace& get();
  static std::unique_lock<std::mutex> lock();

  // Takes the lowest free device addresses, so that freed ones are used again at once. 0 when there is no
  // room.
  uintptr_t reserve(size_t size, uintptr_t wanted = 0);
  bool unreserve(uintptr_t base);

  Storage create_storage(Agent owner, size_t size);
  void discard(const Storage& storage) const;
  char* bytes_of(const Storage& storage) const { return file_bytes_ + storage.offset; }
  int file() const { return file_; }

  bool add(const Region& region);
  void remove(uintptr_t base) { regions_.erase(base); }
  Region* find(uintptr_t address);
  size_t bytes_owned_by(Agent agent) const {
    size_t bytes = 0;
    for (const auto& [base, region] : regions_) bytes += region.owner == agent ? region.size : 0;
    return bytes;
  }

  // Why the agent may not touch this address, or null if it may.
  const char* denial(Agent agent, uintptr_t address, hsa_access_permission_t need);

  // These fault where the agent lacks the right.
  void copy(Agent agent, uintptr_t destination, uintptr_t source, size_t size);
  void fill(Agent agent, uintptr_t destination, size_t size, std::span<const char> pattern);
  void read(Agent agent, uintptr_t source, std::span<char> into);

 private:
  AddressSpace();
  // The bytes from the address to the end of its page, at most.
  std::span<char> reach(Agent agent, uintptr_t address, size_t size, hsa_access_permission_t need);
  bool is_peer_memory(Agent agent, uintptr_t address);

  uintptr_t aperture_;
  int file_;
  char* file_bytes_;
  size_t file_used_ = 0;
  std::map<uintptr_t, size_t> reservations_;
  std::map<uintptr_t, Region> regions_;
};

}  // namespace hsa_standin
