// Legacy IPC. Exporting moves a slab into a memory file, which the importer opens through /proc.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "tests/simulators/cuda/capture.h"
#include "tests/simulators/cuda/memory.h"

namespace memguard::sim {
namespace {

struct Export {
  bool operator==(const Export&) const = default;

  pid_t process;
  int file;
  uint64_t inode;
  uint64_t region_id;
  size_t offset;
  size_t size;
  int64_t device;
};
static_assert(sizeof(Export) <= sizeof(CUipcMemHandle));

struct Import {
  Import(const Export& from, size_t size) : source(from), addresses(size) {}

  Export source;
  AddressRange addresses;
  int opens = 1;
};

Import& import_of(const Region& region) { return *static_cast<Import*>(region.owner.get()); }

void get_handle(CUipcMemHandle* out, CUdeviceptr address) {
  current_context();
  const Region& region = at(find_region(address));
  require(region.kind == Kind::kPlain);
  const int file = region.backing->share();
  struct stat status {};
  fstat(file, &status);
  const size_t offset = region.bytes - region.backing->bytes();
  const Export exported{getpid(), file, status.st_ino, region.id, offset, region.size, region.device};
  at(out) = {};
  std::memcpy(out->reserved, &exported, sizeof exported);
}

std::shared_ptr<Backing> open_slab(const Export& source) {
  char path[64];
  std::snprintf(path, sizeof path, "/proc/%d/fd/%d", source.process, source.file);
  // The exporter may have reused the descriptor, so look before opening.
  struct stat status {};
  require(stat(path, &status) == 0 && status.st_ino == source.inode, CUDA_ERROR_INVALID_HANDLE);
  const size_t size = status.st_size;
  require(source.offset < size && source.size <= size - source.offset);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path, "r+e"), std::fclose);
  require(file != nullptr, CUDA_ERROR_INVALID_HANDLE);
  return std::make_shared<Backing>(size, Backing::File{fileno(file.get())});
}

void open_handle(CUdeviceptr* out, CUipcMemHandle handle, unsigned flags) {
  Context& context = current_context().owner();
  unsafe_during_capture();
  Export source{};
  std::memcpy(&source, handle.reserved, sizeof source);
  require(out != nullptr && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS && source.process > 0);
  require(source.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
  for (const auto& [base, region] : global<Regions>()) {
    if (region.kind != Kind::kImported || region.context != &context || import_of(region).source != source)
      continue;
    ++import_of(region).opens;
    *out = base;
    return;
  }
  const CUdevice device = valid_device(static_cast<CUdevice>(source.device));
  const std::shared_ptr<Backing> backing = open_slab(source);
  const auto import = std::make_shared<Import>(source, backing->size());
  *out = import->addresses.base() + source.offset;
  add_region({Kind::kImported, *out, source.size, device, &context, backing->bytes() + source.offset, backing,
              nullptr, import});
}

void close_handle(CUdeviceptr address) {
  drain(current_context().owner());
  const Region& region = region_at(address);
  require(region.kind == Kind::kImported);
  if (--import_of(region).opens == 0) remove_region(address);
}

}  // namespace

ENTRY(cuIpcGetMemHandle, , 4010, get_handle);
ENTRY(cuIpcOpenMemHandle, , 4010, open_handle);
ENTRY(cuIpcOpenMemHandle, _v2, 11000, open_handle);
ENTRY(cuIpcCloseMemHandle, , 4010, close_handle);

}  // namespace memguard::sim
