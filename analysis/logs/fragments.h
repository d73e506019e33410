// Launchers pass a rank's output on in pieces of a few KiB, and put the rank's tag before each piece.
// This joins the pieces of a record again, also where other ranks' output came between them.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace memguard::logs {

// Finds the end of a JSON object that arrives in pieces.
class ObjectScanner {
 public:
  // How much of `piece` belongs to the object.
  size_t scan(std::string_view piece);
  bool closed() const { return closed_; }

 private:
  size_t depth_ = 0;
  bool quoted_ = false;
  bool escaped_ = false;
  bool closed_ = false;
};

struct OpenRecord {
  std::string text;
  ObjectScanner scanner;
  uint64_t first_line = 0;
  uint64_t lines = 1;
};

// The records that have begun and not ended, by the text that stood before them.
class OpenRecords {
 public:
  using Entry = std::pair<const std::string, OpenRecord>;

  // False if `tag` is no tag, or too much is open already.
  bool open(std::string_view tag, std::string_view start, uint64_t line);
  // The record whose tag opens `line`; null if there is none.
  Entry* find(std::string_view line);
  // False if too much is open already.
  bool extend(Entry& entry, std::string_view piece);
  OpenRecord take(Entry& entry);
  // Null if none is open.
  Entry* any() { return records_.empty() ? nullptr : &*records_.begin(); }

 private:
  std::map<std::string, OpenRecord, std::less<>> records_;
  std::set<size_t, std::greater<>> tag_sizes_;
  size_t bytes_ = 0;
};

// Where the next tag of Open MPI's, such as "[1,3]<stdout>:", begins after the start of `line`; or its size.
// Open MPI ends no line after a piece, so its tags turn up in the middle of records.
size_t next_mpi_tag(std::string_view line);

}  // namespace memguard::logs
