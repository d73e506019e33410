#include "analysis/logs/fragments.h"

#include "analysis/logs/lines.h"

namespace memguard::logs {
namespace {

constexpr size_t kLongestTag = 64;
constexpr size_t kMostOpenRecords = 4096;
constexpr size_t kMostOpenBytes = kMaxLineBytes;

}  // namespace

size_t ObjectScanner::scan(std::string_view piece) {
  size_t at = 0;
  for (; at < piece.size() && !closed_; ++at) {
    const char letter = piece[at];
    if (quoted_) {
      quoted_ = escaped_ || letter != '"';
      escaped_ = !escaped_ && letter == '\\';
    } else {
      quoted_ = letter == '"';
      depth_ += letter == '{';
      closed_ = letter == '}' && --depth_ == 0;
    }
  }
  return at;
}

bool OpenRecords::open(std::string_view tag, std::string_view start, uint64_t line) {
  if (tag.empty() || tag.size() > kLongestTag || records_.size() >= kMostOpenRecords ||
      bytes_ + start.size() > kMostOpenBytes) {
    return false;
  }
  const auto [entry, added] = records_.try_emplace(std::string(tag), OpenRecord{.first_line = line});
  tag_sizes_.insert(tag.size());
  return added && extend(*entry, start);
}

OpenRecords::Entry* OpenRecords::find(std::string_view line) {
  if (records_.empty()) return nullptr;
  for (const size_t size : tag_sizes_) {
    const auto found = records_.find(line.substr(0, size));
    if (found != records_.end()) return &*found;
  }
  return nullptr;
}

bool OpenRecords::extend(Entry& entry, std::string_view piece) {
  if (bytes_ + piece.size() > kMostOpenBytes) return false;
  piece = piece.substr(0, entry.second.scanner.scan(piece));
  entry.second.text += piece;
  bytes_ += piece.size();
  return true;
}

OpenRecord OpenRecords::take(Entry& entry) {
  OpenRecord record = std::move(entry.second);
  bytes_ -= record.text.size();
  records_.erase(records_.find(entry.first));
  return record;
}

size_t next_mpi_tag(std::string_view line) {
  constexpr std::string_view kMiddle = "]<std";
  for (size_t at = 0; (at = line.find(kMiddle, at + 1)) != std::string_view::npos;) {
    const std::string_view stream = line.substr(at + kMiddle.size());
    if (!stream.starts_with("out>:") && !stream.starts_with("err>:")) continue;
    const size_t start = line.find_last_not_of("0123456789,", at - 1);
    if (start != std::string_view::npos && start != 0 && line[start] == '[') return start;
  }
  return line.size();
}

}  // namespace memguard::logs
