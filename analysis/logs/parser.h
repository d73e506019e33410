#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/logs/records.h"

namespace memguard::logs {

constexpr size_t kMaxNesting = 32;
// Later frames and ranges of a record are dropped. Ranges may share stacks, so without these
// limits one line could unfold into gigabytes.
constexpr size_t kMaxFrames = 256;
constexpr size_t kMaxRanges = 4096;
constexpr size_t kMaxSharedStackBytes = 32 * 1024 * 1024;

// The small keys of a record. The views last until the next parse.
struct Header {
  std::string_view type;
  std::string_view run;
  std::string_view host;
  std::string_view rule;
  std::string_view action;
  std::string_view call;
  uint64_t version = 0;
  uint64_t pid = 0;
  uint64_t time = 0;
  uint64_t count = 0;
  std::optional<uint64_t> rank;
  std::optional<uint64_t> site;
  bool has_detail = false;
};

enum class Parsed : uint8_t { kRecord, kForeign, kBroken, kTooDeep, kNewer };

// Parses one record at a time. The large parts become values only when asked for, since most
// records repeat a site that is already known.
class RecordParser {
 public:
  RecordParser();
  ~RecordParser();

  // kLinePadding bytes after `json` must be readable.
  Parsed parse(std::string_view json);

  const Header& header() const { return header_; }
  // What parse() was given.
  std::string_view json() const { return json_; }
  std::string text(std::string_view key) const;
  Detail detail() const;
  Totals totals() const;
  std::vector<Held> held() const;
  Shortage shortage() const;
  Usage usage() const;
  // The largest of the usage's peaks.
  uint64_t peak() const;
  // Appends what tells the record's stacks from others, whichever process or host wrote them.
  void append_stack_key(std::string& key) const;

 private:
  struct Document;
  std::unique_ptr<Document> document_;
  std::string_view json_;
  Header header_;
};

void append_stack_key(const Stack& stack, std::string& key);

}  // namespace memguard::logs
