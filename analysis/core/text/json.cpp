#include "analysis/core/text/json.h"

#include <utility>

namespace memguard {

JsonWriter& JsonWriter::close() {
  const char closer = closers_.back();
  closers_.pop_back();
  if (!std::exchange(empty_, false)) break_line();
  text_ += closer;
  return *this;
}

std::string JsonWriter::finish() {
  while (!closers_.empty()) close();
  text_ += '\n';
  if (sink_) sink_(std::exchange(text_, {}));
  return std::move(text_);
}

JsonWriter& JsonWriter::start_item(std::string_view key) {
  constexpr size_t kPieceBytes = 16 * 1024;
  if (sink_ && text_.size() >= kPieceBytes) sink_(std::exchange(text_, {}));
  if (!std::exchange(empty_, false)) text_ += ',';
  break_line();
  if (!key.empty()) append(text_, '"', key, sink_ ? "\": " : "\":");
  return *this;
}

JsonWriter& JsonWriter::begin(char opener, char closer) {
  text_ += opener;
  closers_ += closer;
  empty_ = true;
  return *this;
}

void JsonWriter::break_line() {
  if (sink_) text_.append(1, '\n').append(2 * closers_.size(), ' ');
}

}  // namespace memguard
