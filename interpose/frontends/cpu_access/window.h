// Some pages at device addresses that, for a while, hold a copy of the device's bytes for the CPU.
#pragma once

#include <memory>
#include <vector>

#include "interpose/util/own_memory.h"
#include "interpose/vendor/backend.h"

namespace memguard::cpu_access {

// What became of the CPU's stores.
struct WriteBack {
  Status status = 0;
  Range stray;  // the first bytes that were stored outside any allocation, and dropped
};

class Window {
 public:
  // What the CPU finds between allocations. Any other value there shows a store.
  static constexpr unsigned char kFiller = 0xdb;

  // `pages` hold part of `record`, which can be reached in `context`.
  Window(Table& table, Backend& backend, Handle context, const Record& record, Range pages);

  const Record& record() const { return record_; }
  Backend& backend() const { return backend_; }
  Range pages() const { return pages_; }
  bool writable() const { return writable_; }

  // Reads the device's bytes. The context must be current.
  Status fetch();
  // Lets every thread read them, all at once. False if the system does not allow it.
  bool open();
  bool allow_stores();
  // Sends what has changed, and leaves the pages as they were found.
  WriteBack close();
  // The same without sending anything.
  void discard();

 private:
  void find_pieces();
  unsigned char* fetched(Address address) const { return fetched_.get() + (address - pages_.begin); }
  Range next_change(Range within) const;
  Status send_changes(Range piece);
  Status send_merged(Range span);
  Status download(void* to, Range from);
  Status upload(Range to, const void* from);

  Table& table_;
  Backend& backend_;
  Handle context_;
  Record record_;
  Range pages_;
  std::vector<Range> pieces_;  // the allocations' parts of the pages, in order
  std::unique_ptr<unsigned char[]> fetched_;
  bool writable_ = false;
  bool replaced_ = false;  // the pages are a mapping of our own
};

}  // namespace memguard::cpu_access
