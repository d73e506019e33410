// Finds the records in files and folders, whatever else these hold.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "analysis/logs/fragments.h"
#include "analysis/logs/lines.h"
#include "analysis/logs/parser.h"
#include "analysis/logs/summary.h"

namespace memguard::logs {

struct Skipped {
  uint64_t count = 0;
  uint64_t first_line = 0;
};

// How reading one file went.
struct Input {
  std::string name;
  uint64_t bytes = 0;  // unpacked
  uint64_t lines = 0;
  uint64_t records = 0;
  Skipped other;  // a job's own output; blank lines are not counted
  Skipped damaged;
  Skipped too_long;
  Skipped too_deep;
  Skipped newer;
  bool cut_short = false;
  std::string error;  // why the file, or a part of it, cannot be read; follows its name in a sentence

  uint64_t skipped() const {
    return other.count + damaged.count + too_long.count + too_deep.count + newer.count;
  }
};

// Is told the bytes read so far, and the bytes in all (0 if unknown).
using Progress = std::function<void(uint64_t done, uint64_t total)>;

class LogReader {
 public:
  using Take = std::function<void(const RecordParser&)>;
  explicit LogReader(Take take) : take_(std::move(take)) {}
  explicit LogReader(Summarizer& summarizer, Progress progress = {})
      : take_([&summarizer](const RecordParser& record) { summarizer.add(record); }),
        progress_(std::move(progress)) {}

  // Each path is a file, a folder to search, or "-" for standard input.
  void read_paths(const std::vector<std::string>& paths);
  // Reads what was appended to a file after it had `offset` bytes.
  void read_file(const std::string& path, uint64_t offset = 0);
  // Reads the whole lines that these files, and the logs in these folders, have gained since the last call.
  // Gives those that could not be read.
  std::vector<Input> read_appended(const std::vector<std::string>& paths);
  void read(ByteSource raw, std::string name);

  const std::vector<Input>& inputs() const { return inputs_; }

 private:
  using FileId = std::pair<uint64_t, uint64_t>;  // device and inode
  // What a line held; of several things, the greatest counts.
  enum class Content : uint8_t { kOther, kRecord, kDamage };

  ByteSource watched(int descriptor);
  void read_folder(const std::string& folder, const std::vector<std::string>& files);
  void read_appended(const std::string& path);
  void read_line(std::string_view line, Input& input);
  Content read_piece(std::string_view piece, Input& input);
  Content read_unmarked(std::string_view piece, Input& input);
  void close_record(OpenRecords::Entry& entry, Input& input);
  bool read_record(std::string_view json, Input& input);

  Take take_;
  Progress progress_;
  RecordParser parser_;
  std::vector<Input> inputs_;
  OpenRecords open_records_;
  std::set<FileId> seen_files_;
  std::map<FileId, uint64_t> followed_;  // how far
  FileId last_file_;
  uint64_t patience_ = UINT64_MAX;  // bytes to read in search of a first record
  uint64_t newest_version_ = 0;
  uint64_t bytes_done_ = 0;
  uint64_t bytes_total_ = 0;
};

}  // namespace memguard::logs
