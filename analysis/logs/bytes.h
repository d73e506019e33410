// Turns a file, as someone brought it, into a stream of UTF-8 text.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

namespace memguard::logs {

// The input cannot be read any further. The text says why, without the file's name.
class ReadError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

class ByteSource {
 public:
  virtual ~ByteSource() = default;
  // Gives 0 only at the end. Throws ReadError.
  virtual size_t read(char* into, size_t capacity) = 0;
  // Whether the input ended in the middle of compressed data.
  virtual bool cut_short() const { return false; }
};

// Reads a descriptor that it does not own, and tells `on_read` the size of each piece.
std::unique_ptr<ByteSource> descriptor_source(int descriptor, std::function<void(size_t)> on_read);

// Unpacks gzip, also where `cat` joined packed and plain logs, and converts UTF-16.
// Throws ReadError, with the command to use, for other packed formats.
std::unique_ptr<ByteSource> decoded(std::unique_ptr<ByteSource> raw);

}  // namespace memguard::logs
