// Finds, opens and removes the tables in shared memory.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <memory>

#include "analysis/memory/shared/layout.h"
#include "analysis/memory/shared/snapshot.h"

namespace memguard {
namespace {

constexpr Size kLargestTable = 8192 * kMiB;
constexpr int kAttempts = 3;
constexpr size_t kMostDeadTables = 8;
constexpr Size kShareOfDeadTables = 16;
constexpr Size kMostDeadBytes = 1024 * kMiB;

std::string path_of(const std::string& name) { return std::string(layout::kFolder) + '/' + name; }

Snapshot read_once(const std::string& name) {
  const TableDescriptor table(name);
  if (!table.problem().empty()) throw TableError(table.problem());
  // The header comes first, so that every block that it counts is complete.
  layout::Header before{};
  layout::Header after{};
  const size_t header_size = table.read(0, &before, sizeof before);
  const Size now = TableDescriptor(name).size();
  const Size size = std::min(std::max(now, table.size()), std::max<Size>(before.used, sizeof before));
  if (size > kLargestTable) throw TableError("it is larger than 8 GiB");

  std::vector<std::byte> bytes(size);
  bytes.resize(table.read(0, bytes.data(), bytes.size()));
  if (!bytes.empty()) std::memcpy(bytes.data(), &before, std::min(header_size, bytes.size()));
  table.read(0, after);
  Snapshot snapshot = parse_snapshot(bytes);
  snapshot.changed = before.generation != after.generation;
  return snapshot;
}

}  // namespace

TableDescriptor::TableDescriptor(const std::string& name)
    : fd_(open(path_of(name).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)) {
  struct stat status {};
  if (fd_ < 0 || fstat(fd_, &status) != 0) {
    problem_ = errno == ELOOP ? "it is a symbolic link" : std::strerror(errno);
  } else if (!S_ISREG(status.st_mode)) {
    problem_ = "it is not a plain file";
  } else if (status.st_uid != geteuid()) {
    problem_ = "it belongs to another user";
  } else {
    size_ = status.st_size;
    modified_ = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
  }
}

TableDescriptor::~TableDescriptor() {
  if (fd_ >= 0) close(fd_);
}

// The owner marks its table with a file lock that nobody waits for, and that the kernel drops when the owner
// dies. Unlike a pid, that means the same in every container that shares /dev/shm.
bool TableDescriptor::owner_is_alive() const {
  struct flock probe = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return fcntl(fd_, layout::kGetOwnerLock, &probe) != 0 || probe.l_type != F_UNLCK;
}

// read(), not mmap(): a table that shrinks under a mapping would raise SIGBUS.
size_t TableDescriptor::read(Size offset, void* buffer, size_t size) const {
  size_t done = 0;
  while (done < size) {
    const ssize_t got =
        pread(fd_, static_cast<char*>(buffer) + done, size - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) break;
    done += got;
  }
  return done;
}

bool table_is_alive(const std::string& name) {
  const TableDescriptor table(name);
  return table.problem().empty() && table.owner_is_alive();
}

std::vector<TableFile> list_tables() {
  std::vector<TableFile> tables;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(layout::kFolder), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    const std::string name = entry->d_name;
    if (!name.starts_with(layout::kNamePrefix)) continue;
    char* end = nullptr;
    const auto pid = static_cast<int>(std::strtol(name.c_str() + layout::kNamePrefix.size(), &end, 10));
    if (pid <= 0 || *end != '.') continue;
    const TableDescriptor table(name);
    if (table.problem().empty())
      tables.push_back({name, pid, table.owner_is_alive(), table.size(), table.modified()});
  }
  std::sort(tables.begin(), tables.end(),
            [](const auto& a, const auto& b) { return a.modified < b.modified; });
  return tables;
}

std::optional<SharedRoom> shared_room() {
  struct statfs status {};
  if (statfs(layout::kFolder, &status) != 0 || status.f_blocks == 0) return std::nullopt;
  const auto bytes = [&](Size blocks) { return (Checked(blocks) * status.f_bsize).saturated(); };
  return SharedRoom{bytes(status.f_blocks), bytes(status.f_bavail)};
}

void reap_tables() {
  std::vector<TableFile> dead = list_tables();
  // An empty table may be one that its owner has made, and is about to mark.
  const int64_t a_minute_ago = (time(nullptr) - 60) * 1'000'000'000;
  std::erase_if(dead, [&](const TableFile& table) {
    return table.alive || (table.bytes == 0 && table.modified > a_minute_ago);
  });
  const std::optional<SharedRoom> room = shared_room();
  Size bytes_left = room ? std::min(room->all / kShareOfDeadTables, kMostDeadBytes) : kMostDeadBytes;
  size_t kept = 0;
  for (auto table = dead.rbegin(); table != dead.rend(); ++table) {
    if (kept == kMostDeadTables || table->bytes > bytes_left) {
      unlink(path_of(table->name).c_str());
    } else {
      ++kept;
      bytes_left -= table->bytes;
    }
  }
}

Snapshot read_snapshot(const std::string& name) {
  Snapshot snapshot = read_once(name);
  for (int attempt = 1; attempt < kAttempts && snapshot.changed; ++attempt) snapshot = read_once(name);
  return snapshot;
}

}  // namespace memguard
