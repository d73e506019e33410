#include "analysis/logs/reader.h"

#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "analysis/core/log/format.h"
#include "analysis/core/text/text.h"

namespace memguard::logs {
namespace {

constexpr std::string_view kRecordStart = R"({"v":)";
constexpr size_t kNone = std::string_view::npos;
// A job's folder also holds checkpoints and data sets. A file that is not named like a log is
// left once this much of it has shown no record.
constexpr uint64_t kPatienceBytes = 64 * 1024;

bool named_like_log(std::string_view path) {
  return has_any(file_name(path), {"memguard", ".jsonl", ".log", "out", "err"});
}

bool named_like_ours(std::string_view path) {
  const std::string_view name = file_name(path);
  return name.starts_with("memguard") && name.find(".jsonl") != kNone;
}

void note(Skipped& skipped, const Input& input) {
  if (skipped.count++ == 0) skipped.first_line = input.lines;
}

bool blank(std::string_view line) {
  using namespace std::string_view_literals;
  // With the bytes of a BOM, of a DOS end-of-file mark, and of the holes that a crash leaves in a file.
  return line.find_first_not_of(" \t\f\v\xef\xbb\xbf\x1a\0"sv) == kNone;
}

std::string why_no_records(const Input& input, bool indented) {
  const auto at = [](const Skipped& skipped) { return "line " + std::to_string(skipped.first_line); };
  if (input.too_long.count != 0) {
    return "holds no memguard record; " + at(input.too_long) + " is over the limit of " +
           std::to_string(kMaxLineBytes >> 20) + " MiB";
  }
  if (input.too_deep.count != 0) {
    return "holds no memguard record; " + at(input.too_deep) + " is nested past the limit of " +
           std::to_string(kMaxNesting) + " levels";
  }
  if (input.damaged.count != 0) return "holds no whole memguard record; " + at(input.damaged) + " is damaged";
  if (input.cut_short) return "is gzip data that ends before its first record";
  if (indented) {
    return "is not a memguard log, but indented JSON. A log has one record on each line; if this one was "
           "reformatted, `jq -c . FILE` restores it, or for a list `jq -c '.[]' FILE`";
  }
  if (input.other.count == 0) return {};
  return R"(is not a memguard log: no line holds a record that starts with {"v":1,"type":)";
}

// Between `begin` and `end`; `begin` if no line ends there.
uint64_t end_of_last_line(int descriptor, uint64_t begin, uint64_t end) {
  for (std::array<char, 4096> piece{}; end > begin;) {
    const size_t size = std::min(piece.size(), end - begin);
    end -= size;
    if (pread(descriptor, piece.data(), size, static_cast<off_t>(end)) != static_cast<ssize_t>(size)) break;
    if (const size_t last = std::string_view(piece.data(), size).rfind('\n'); last != kNone)
      return end + last + 1;
  }
  return begin;
}

struct Listing {
  std::vector<std::string> files;
  std::vector<Input> failures;
  uint64_t bytes = 0;
};

// Hidden folders and links to folders are left alone.
Listing list_folder(std::string folder) {
  Listing listing;
  char* roots[] = {folder.data(), nullptr};
  FTS* walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, nullptr);
  if (walk == nullptr) throw std::bad_alloc();
  while (FTSENT* entry = fts_read(walk)) {
    struct stat status {};
    if (entry->fts_info == FTS_D && entry->fts_level > 0 && entry->fts_name[0] == '.') {
      fts_set(walk, entry, FTS_SKIP);
    } else if (entry->fts_info == FTS_DNR) {
      listing.failures.push_back(
          {.name = entry->fts_path,
           .error = std::string("cannot be listed: ") + std::strerror(entry->fts_errno)});
    } else if (stat(entry->fts_path, &status) == 0 && S_ISREG(status.st_mode)) {
      listing.files.emplace_back(entry->fts_path);
      if (named_like_log(entry->fts_path)) listing.bytes += status.st_size;
    }
  }
  fts_close(walk);
  std::ranges::sort(listing.files);
  return listing;
}

}  // namespace

void LogReader::read_paths(const std::vector<std::string>& paths) {
  std::vector<std::pair<std::string, Listing>> folders;
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    struct stat status {};
    const bool found = (path == "-" ? fstat(STDIN_FILENO, &status) : stat(path.c_str(), &status)) == 0;
    if (found && S_ISDIR(status.st_mode) && path != "-") {
      bytes_total_ += folders.emplace_back(path, list_folder(path)).second.bytes;
    } else {
      files.push_back(path);
      bytes_total_ += status.st_size;
    }
  }
  for (const std::string& path : files) {
    if (path == "-") read(watched(STDIN_FILENO), "standard input");
    if (path != "-") read_file(path);
  }
  for (const auto& [folder, listing] : folders) {
    inputs_.insert(inputs_.end(), listing.failures.begin(), listing.failures.end());
    read_folder(folder, listing.files);
  }
}

void LogReader::read_folder(const std::string& folder, const std::vector<std::string>& files) {
  bool found = false;
  for (const std::string& path : files) {
    const size_t before = inputs_.size();
    patience_ = named_like_log(path) ? UINT64_MAX : kPatienceBytes;
    read_file(path);
    const bool read_earlier = inputs_.size() == before;
    if (read_earlier || inputs_.back().records != 0 || inputs_.back().newer.count != 0 ||
        named_like_ours(path)) {
      found = true;
    } else {
      // The same file may come again under a name that earns it more patience.
      seen_files_.erase(last_file_);
      inputs_.pop_back();
    }
  }
  patience_ = UINT64_MAX;
  if (!found) {
    inputs_.push_back({.name = folder,
                       .error =
                           "holds no memguard log. A run without findings leaves none, unless it was given "
                           "--log or MEMGUARD_LOG"});
  }
}

void LogReader::read_file(const std::string& path, uint64_t offset) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status {};
  const bool opened = descriptor >= 0 && fstat(descriptor, &status) == 0;
  last_file_ = {status.st_dev, status.st_ino};
  if (!opened) {
    inputs_.push_back({.name = path, .error = std::string("cannot be opened: ") + std::strerror(errno)});
  } else if (!S_ISREG(status.st_mode) || seen_files_.insert(last_file_).second) {
    if (offset != 0) lseek(descriptor, static_cast<off_t>(offset), SEEK_SET);
    read(watched(descriptor), path);
  }
  if (descriptor >= 0) close(descriptor);
}

std::vector<Input> LogReader::read_appended(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) continue;
    for (const std::string& file : S_ISDIR(status.st_mode) ? list_folder(path).files : std::vector{path}) {
      const size_t before = inputs_.size();
      if (file == path || named_like_log(file)) read_appended(file);
      if (file != path && !named_like_ours(file)) inputs_.resize(before);
    }
  }
  // A job's output may go on for long without a record.
  std::erase_if(inputs_, [](const Input& input) {
    return input.error.empty() || (input.lines != 0 && input.newer.count == 0);
  });
  return std::exchange(inputs_, {});
}

void LogReader::read_appended(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  struct stat status {};
  if (!file || fstat(fileno(file.get()), &status) != 0)
    return inputs_.push_back({.name = path, .error = concat("cannot be opened: ", std::strerror(errno))});
  uint64_t& done = followed_[{status.st_dev, status.st_ino}];
  if (static_cast<uint64_t>(status.st_size) < done) done = 0;  // it was emptied, and begins again
  const uint64_t end =
      path.ends_with(".gz") ? status.st_size : end_of_last_line(fileno(file.get()), done, status.st_size);
  if (done == end) return;
  read(
      [&](char* into, size_t capacity) -> size_t {
        const ssize_t count =
            pread(fileno(file.get()), into, std::min(capacity, end - done), static_cast<off_t>(done));
        if (count < 0) throw ReadError(concat("cannot be read: ", std::strerror(errno)));
        done += count;
        return count;
      },
      path);
  done = end;
}

ByteSource LogReader::watched(int descriptor) {
  return [this, descriptor](char* into, size_t capacity) -> size_t {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor, into, capacity));
    if (count < 0) throw ReadError(concat("cannot be read: ", std::strerror(errno)));
    bytes_done_ += count;
    if (progress_) progress_(bytes_done_, bytes_done_ <= bytes_total_ ? bytes_total_ : 0);
    return count;
  };
}

void LogReader::read(ByteSource raw, std::string name) {
  Input& input = inputs_.emplace_back(Input{.name = std::move(name)});
  bool indented = false;
  try {
    LineReader lines(std::move(raw));
    while (input.records != 0 || input.bytes < patience_) {
      const std::optional<Line> line = lines.next();
      if (!line) break;
      if (++input.lines == 1) indented = line->text == "{" || line->text == "[";
      input.bytes += line->too_long ? kMaxLineBytes : line->text.size() + 1;
      if (line->too_long) note(input.too_long, input);
      if (!blank(line->text)) read_line(line->text, input);
    }
    input.cut_short = lines.cut_short();
  } catch (const ReadError& error) {
    input.error = error.what();
  }
  while (OpenRecords::Entry* entry = open_records_.any()) close_record(*entry, input);
  if (!input.error.empty()) return;
  if (input.newer.count != 0) {
    input.error = "has log format version " + std::to_string(newest_version_) + " (line " +
                  std::to_string(input.newer.first_line) + "), and this memguard reads version " +
                  std::to_string(kLogVersion) + ". Use a newer memguard";
  } else if (input.records == 0) {
    input.error = why_no_records(input, indented);
  }
}

void LogReader::read_line(std::string_view line, Input& input) {
  // As written, a record is its whole line. One that jq or Python rewrote may have its keys in any order.
  if (line.starts_with('{') && line.ends_with('}') && read_record(line, input)) return;
  Content content = Content::kOther;
  while (!line.empty()) {
    const size_t end = next_mpi_tag(line);
    content = std::max(content, read_piece(line.substr(0, end), input));
    line.remove_prefix(end);
  }
  if (content != Content::kRecord) note(content == Content::kDamage ? input.damaged : input.other, input);
}

// Other output may stand before and after a record, and a torn record may run into the next one.
LogReader::Content LogReader::read_piece(std::string_view piece, Input& input) {
  size_t start = piece.find(kRecordStart);
  if (OpenRecords::Entry* entry = open_records_.find(piece)) {
    const bool continues = start == kNone && open_records_.extend(*entry, piece.substr(entry->first.size()));
    entry->second.lines += continues;
    if (!continues || entry->second.scanner.closed()) close_record(*entry, input);
    if (continues) return Content::kRecord;
  }
  if (start == kNone) return read_unmarked(piece, input);

  Content content = Content::kRecord;
  for (const size_t first = start; start != kNone;) {
    const size_t next = piece.find(kRecordStart, start + 1);
    const std::string_view rest = piece.substr(start, next - start);
    if (!rest.ends_with('}') || !read_record(rest, input)) {
      ObjectScanner scanner;
      const size_t length = scanner.scan(rest);
      const bool saved = scanner.closed() ? read_record(rest.substr(0, length), input)
                                          : start == first && next == kNone &&
                                                open_records_.open(piece.substr(0, start), rest, input.lines);
      if (!saved) content = Content::kDamage;
    }
    start = next;
  }
  return content;
}

// A piece without the bytes that start a record may still hold a rewritten one, or the first few of those
// bytes.
LogReader::Content LogReader::read_unmarked(std::string_view piece, Input& input) {
  const size_t start = piece.find('{');
  if (start == kNone) return Content::kOther;
  const std::string_view rest = piece.substr(start);
  if (input.records != 0 && kRecordStart.starts_with(rest)) {
    return open_records_.open(piece.substr(0, start), rest, input.lines) ? Content::kRecord
                                                                         : Content::kDamage;
  }
  const bool ours = rest.find(R"("v")") != kNone && rest.find(R"("type")") != kNone;
  return ours && read_record(rest.substr(0, ObjectScanner().scan(rest)), input) ? Content::kRecord
                                                                                : Content::kOther;
}

void LogReader::close_record(OpenRecords::Entry& entry, Input& input) {
  OpenRecord record = open_records_.take(entry);
  const size_t size = record.text.size();
  record.text.resize(size + kLinePadding);
  if (read_record({record.text.data(), size}, input)) return;
  if (input.damaged.count == 0) input.damaged.first_line = record.first_line;
  input.damaged.count += record.lines;
}

// Returns false if the text is no complete JSON value.
bool LogReader::read_record(std::string_view json, Input& input) {
  switch (parser_.parse(json)) {
    case Parsed::kRecord:
      ++input.records;
      take_(parser_);
      break;
    case Parsed::kNewer:
      newest_version_ = parser_.header().version;
      note(input.newer, input);
      break;
    case Parsed::kTooDeep:
      note(input.too_deep, input);
      break;
    case Parsed::kForeign:
      note(input.other, input);
      break;
    case Parsed::kBroken:
      return false;
  }
  return true;
}

}  // namespace memguard::logs
