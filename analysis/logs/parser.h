#pragma once

#include <memory>
#include <string_view>

#include "analysis/core/log/schema.h"

namespace memguard::logs {

constexpr size_t kMaxNesting = 32;
// Later frames of a stack and items of a list are dropped. Ranges may share stacks, so without these
// limits one line could unfold into gigabytes.
constexpr size_t kMaxFrames = 256;
constexpr size_t kMaxItems = 4096;
constexpr size_t kMaxSharedStackBytes = 32 * 1024 * 1024;

enum class Parsed : uint8_t { kRecord, kForeign, kBroken, kTooDeep, kNewer };

// Parses one record at a time. The large parts become values only when asked for, since most
// records repeat a site that is already known. The views in a value last until the next parse.
class RecordParser {
 public:
  RecordParser();
  ~RecordParser();

  // kLinePadding bytes after `json` must be readable.
  Parsed parse(std::string_view json);

  // What parse() was given.
  std::string_view json() const { return json_; }
  const Header& header() const { return header_; }
  // Whether it says more than a repeat does.
  bool has_detail() const;
  // Takes those of the schema's values whose keys stand at the top of a record.
  template <class Part>
  Part read() const;

 private:
  struct Json;
  std::unique_ptr<Json> parsed_;
  std::string_view json_;
  Header header_;
};

}  // namespace memguard::logs
