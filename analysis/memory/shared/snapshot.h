// Reads other processes' tables. It takes no lock, and believes nothing that it has not checked.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "analysis/core/record.h"
#include "analysis/core/stack.h"

namespace memguard {

// Says why a table cannot be read at all.
class TableError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct TableFile {
  std::string name;  // within /dev/shm
  int pid = 0;       // as its owner knows it
  bool alive = false;
  Size bytes = 0;
  int64_t modified = 0;  // nanoseconds since 1970
};

// The tables of this user, oldest first. Links, and files of other users, are left out.
std::vector<TableFile> list_tables();
// Whether the process that made the table still runs.
bool table_is_alive(const std::string& name);
// Removes the tables of dead processes, except the newest few that fit in a small part of /dev/shm.
void reap_tables();

struct SharedRoom {
  Size all = 0;
  Size free = 0;
};
// Of /dev/shm; nothing if it has no limit.
std::optional<SharedRoom> shared_room();

struct Snapshot {
  int pid = 0;
  uint64_t run = 0;
  uint64_t started = 0;  // microseconds since 1970
  std::optional<int> rank;
  std::string host;
  std::string program;

  std::vector<Record> records;     // live and ended, in no order
  std::vector<Size> slot_offsets;  // where each record lies in the table
  std::map<StackId, Stack> stacks;

  std::map<std::string, uint64_t> numbers;

  bool exited = false;
  bool partial = false;  // the process moved on to private memory, so ranges are missing
  bool changed = false;  // the process changed the table during every attempt to read it
  size_t torn = 0;       // records left out because they were half written or damaged
  std::string damage;    // why reading stopped early; empty if it did not

  // In hex; empty if it is not known.
  std::string uuid_of(int device) const;
};

// Whether a record from another process is safe to show and to compute with.
bool is_plausible(const Record& record);

// These throw TableError.
Snapshot parse_snapshot(std::span<const std::byte> bytes);
Snapshot read_snapshot(const std::string& name);

// A table opened read-only, after checking that it is a plain file of this user.
class TableDescriptor {
 public:
  explicit TableDescriptor(const std::string& name);
  TableDescriptor(const TableDescriptor&) = delete;
  TableDescriptor& operator=(const TableDescriptor&) = delete;
  ~TableDescriptor();

  // Empty if the table is open.
  const std::string& problem() const { return problem_; }
  int fd() const { return fd_; }
  Size size() const { return size_; }
  int64_t modified() const { return modified_; }
  bool owner_is_alive() const;
  // False if the file ends too soon.
  template <class T>
  bool read(Size offset, T& value) const {
    return read(offset, &value, sizeof value) == sizeof value;
  }
  size_t read(Size offset, void* buffer, size_t size) const;

 private:
  int fd_;
  Size size_ = 0;
  int64_t modified_ = 0;
  std::string problem_;
};

}  // namespace memguard
