#include "analysis/logs/spool.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <system_error>

#include "analysis/core/address.h"
#include "analysis/core/text/text.h"

namespace memguard::logs {

Spool::Entry Spool::add(std::string_view text) {
  if (!file_failed_ && tail_.size() + text.size() > 16 * kMiB) file_failed_ = !move_tail_to_file();
  tail_ += text;
  return {file_size_ + tail_.size() - text.size(), text.size()};
}

bool Spool::move_tail_to_file() {
  if (!file_) {
    const char* folder = std::getenv("TMPDIR");
    std::string path = concat(folder != nullptr && *folder != '\0' ? folder : "/tmp", "/memguard-XXXXXX");
    const int descriptor = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) return false;
    unlink(path.c_str());
    file_.reset(fdopen(descriptor, "w+"));
  }
  if (!file_ || write(fileno(file_.get()), tail_.data(), tail_.size()) != std::ssize(tail_)) return false;
  file_size_ += tail_.size();
  tail_.clear();
  return true;
}

std::string Spool::read(Entry entry) const {
  if (entry.offset >= file_size_) return tail_.substr(entry.offset - file_size_, entry.size);
  std::string text(entry.size, '\0');
  if (pread(fileno(file_.get()), text.data(), text.size(), static_cast<off_t>(entry.offset)) !=
      std::ssize(text))
    throw std::system_error(errno, std::generic_category(), "cannot read a temporary file back");
  return text;
}

}  // namespace memguard::logs
