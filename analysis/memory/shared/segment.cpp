#include "analysis/memory/shared/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <boost/interprocess/mapped_region.hpp>
#include <boost/interprocess/shared_memory_object.hpp>
#include <cstring>
#include <span>
#include <system_error>
#include <vector>

#include "analysis/core/text/text.h"
#include "analysis/memory/shared/snapshot.h"

namespace memguard {
namespace {

namespace ipc = boost::interprocess;

// Containers often have only 64 MB of shared memory, so start small. Extents are multiples of any page size.
constexpr size_t kFirstExtent = 64 * kKiB;
constexpr size_t kLargestExtent = 4 * kMiB;
// The rest of /dev/shm is the program's, which gets SIGBUS for a page that it cannot have.
constexpr Size kFreeForEachByte = 4;

void check(int error) {
  if (error != 0) throw std::system_error(error, std::generic_category());
}

bool tables_leave_room() {
  const std::optional<SharedRoom> room = shared_room();
  Size taken = 0;
  for (const TableFile& table : list_tables()) taken += table.bytes;
  return !room || taken <= room->free / kFreeForEachByte;
}

ino_t inode_of(const ipc::shared_memory_object& object) {
  struct stat status {};
  check(fstat(object.get_mapping_handle().handle, &status) == 0 ? 0 : errno);
  return status.st_uid == geteuid() ? status.st_ino : 0;
}

}  // namespace

// Holds no descriptor between calls, since programs close descriptors that they do not know.
class Segment::Store {
 public:
  Store(std::string name, TablePlace place, Warn warn)
      : name_(std::move(name)), warn_(std::move(warn)), shared_(place == TablePlace::shared) {}
  ~Store() { remove(); }

  bool shared() const { return shared_; }

  // Zeroed memory.
  std::span<std::byte> grow() {
    const size_t size = std::clamp(size_, kFirstExtent, kLargestExtent);
    std::byte* memory = shared_ ? grow_shared(size) : nullptr;
    if (memory == nullptr) memory = private_.emplace_back(size).data();
    size_ += size;
    return {memory, size};
  }

  // 0 for a byte that is not shared.
  Size offset_of(const void* byte) const {
    Size offset = 0;
    for (const ipc::mapped_region& region : regions_) {
      const Range mapped = Range::of(address_of(region.get_address()), region.get_size());
      if (mapped.contains(address_of(byte))) return offset + (address_of(byte) - mapped.begin);
      offset += mapped.size();
    }
    return 0;
  }

  void remove() {
    if (inode_ != 0) ipc::shared_memory_object::remove(name_.c_str());
    inode_ = 0;
    shared_ = false;
  }

 private:
  // The lock lasts as long as this mapping, so it tells readers that we live. A forked child does not inherit
  // it.
  void create() {
    reap_tables();
    const ipc::shared_memory_object object(ipc::create_only, name_.c_str(), ipc::read_write,
                                           ipc::permissions(0600));
    inode_ = inode_of(object);
    struct flock mark = {.l_type = F_RDLCK, .l_whence = SEEK_SET};
    fcntl(object.get_mapping_handle().handle, layout::kSetOwnerLock, &mark);
    allocate(object, kFirstExtent);
    life_ = ipc::mapped_region(object, ipc::read_only, 0, sizeof(layout::Header));
    madvise(life_.get_address(), life_.get_size(), MADV_DONTFORK);
  }

  // Without this, a full /dev/shm would be a SIGBUS at the first write.
  void allocate(const ipc::shared_memory_object& object, size_t size) const {
    rlimit limit{};
    // Passing the limit would raise SIGXFSZ.
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size_ + size) check(EFBIG);
    const int fd = object.get_mapping_handle().handle;
    // The new size takes no memory yet, but other ranks that grow at this moment count it.
    check(ftruncate(fd, static_cast<off_t>(size_ + size)) == 0 ? 0 : errno);
    if (!tables_leave_room()) {
      check(ftruncate(fd, static_cast<off_t>(size_)) == 0 ? 0 : errno);
      throw std::runtime_error(
          "No space left for tables, which together take at most a quarter of what is free");
    }
    int error = EINTR;
    while (error == EINTR) {
      error = posix_fallocate(fd, static_cast<off_t>(size_), static_cast<off_t>(size));
    }
    check(error);
  }

  std::byte* grow_shared(size_t size) {
    try {
      if (size_ == 0) create();
      const ipc::shared_memory_object object(ipc::open_only, name_.c_str(), ipc::read_write);
      if (inode_of(object) != inode_) check(ESTALE);
      if (size_ != 0) allocate(object, size);
      regions_.emplace_back(object, ipc::read_write, static_cast<ipc::offset_t>(size_), size);
      return static_cast<std::byte*>(regions_.back().get_address());
    } catch (const std::exception& error) {
      if (size_ == 0) remove();
      shared_ = false;
      warn_(std::string("cannot have shared memory for the table in /dev/shm: ") + error.what() +
            ". Going on with private memory, which `memguard inspect` cannot see; MEMGUARD_TABLE=private "
            "asks for that.");
      return nullptr;
    }
  }

  std::string name_;
  Warn warn_;
  bool shared_;
  ino_t inode_ = 0;
  size_t size_ = 0;
  ipc::mapped_region life_;
  std::vector<ipc::mapped_region> regions_;
  std::vector<std::vector<std::byte>> private_;
};

Segment::Segment(const ProcessInfo& process, TablePlace place, Warn warn)
    : store_(std::make_unique<Store>(std::string(layout::kNamePrefix) + std::to_string(process.pid) + '.' +
                                         hex_text(process.run).substr(2),
                                     place, std::move(warn))) {
  const std::span<std::byte> extent = store_->grow();
  header_ = new (extent.data()) layout::Header{.version = layout::kTableVersion,
                                               .pid = process.pid,
                                               .run = process.run,
                                               .started = process.started,
                                               .rank = process.rank.value_or(-1),
                                               .used = sizeof(layout::Header)};
  process.host.copy(header_->host.data(), header_->host.size() - 1);
  process.program.copy(header_->program.data(), header_->program.size() - 1);
  std::atomic_signal_fence(std::memory_order_release);
  header_->magic = layout::kMagic;
  next_ = extent.data() + sizeof(layout::Header);
  room_ = extent.size() - sizeof(layout::Header);
}

Segment::~Segment() = default;

void* Segment::append(layout::BlockType type, size_t size, const void* content) {
  const size_t padded = (size + 7) & ~size_t{7};
  if (room_ < sizeof(layout::Block) + padded) {
    if (room_ != 0) {
      new (next_)
          layout::Block{layout::BlockType::padding, static_cast<uint32_t>(room_ - sizeof(layout::Block))};
      publish(room_);
    }
    const std::span<std::byte> extent = store_->grow();
    next_ = extent.data();
    room_ = extent.size();
    if (!store_->shared()) header_->partial = 1;
  }
  new (next_) layout::Block{type, static_cast<uint32_t>(padded)};
  std::byte* body = next_ + sizeof(layout::Block);
  if (content != nullptr) std::memcpy(body, content, size);
  publish(sizeof(layout::Block) + padded);
  return body;
}

void Segment::note_export(uint64_t digest, const Record& record) {
  const Size slot_offset = store_->offset_of(&record);
  if (slot_offset == 0) return;
  if (exports_ == nullptr) {
    exports_ =
        static_cast<layout::Exports*>(append(layout::BlockType::exports, sizeof(layout::Exports), nullptr));
    std::atomic_ref(header_->exports).store(store_->offset_of(exports_) / 8, std::memory_order_release);
  }
  exports_->latest[exports_->count % exports_->latest.size()] = {digest, slot_offset};
  std::atomic_ref(exports_->count).store(exports_->count + 1, std::memory_order_release);
}

void Segment::publish(size_t size) {
  next_ += size;
  room_ -= size;
  if (header_->partial == 0)
    std::atomic_ref(header_->used).store(header_->used + size, std::memory_order_release);
}

void Segment::remove() {
  header_->exited = 1;
  store_->remove();
}

}  // namespace memguard
