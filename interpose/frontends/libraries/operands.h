// Calls that queue kernels on buffers which their arguments name exactly: BLAS routines and collectives.
#pragma once

#include <span>
#include <string>

#include "interpose/engine/pipeline.h"
#include "interpose/frontends/libraries/gate.h"

namespace memguard::libraries {

// Slices of rows of bytes. Rows and slices may touch, overlap or interleave.
struct Strided {
  Address base = 0;
  Size width = 0;
  Size rows = 1;
  Size pitch = 0;
  Size slices = 1;
  int64_t stride = 0;  // from one slice to the next

  bool empty() const { return width == 0 || rows == 0 || slices == 0; }
};

struct Operand {
  size_t number = 0;  // the front end's
  Side side = Side::source;
  Strided bytes;            // all of them must be there
  Strided touched = bytes;  // those that the call is sure to touch, which for a triangle are fewer
};

// A front end derives one from it for each call, on its stack. A valid call allocates nothing.
class LibraryCall {
 public:
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;

  // Judges the call, and forwards it unless it is refused.
  Status run();

 protected:
  LibraryCall(const Invocation& invocation, const UpperLibrary& terms, Level least_level)
      : call_(invocation), terms_(terms), least_level_(least_level) {}
  ~LibraryCall() = default;

  // Sets the stream and adds the operands. False for arguments that the library will reject or memguard
  // cannot read.
  virtual bool read(ThreadState& thread) = 0;
  // These two are asked only of a doubtful operand.
  virtual std::string text(const Operand& operand) const = 0;
  virtual bool may_go_unused(ThreadState&, const Operand&) const { return false; }

  void add(const Operand& operand) {
    if (!operand.bytes.empty()) operands_[count_++] = operand;
  }

  const Invocation& call_;
  Stream stream_;

 private:
  static constexpr size_t kMostOperands = 7;

  std::span<const Operand> operands() const { return std::span(operands_).first(count_); }
  Library& vendor() const;
  std::optional<Result> check(ThreadState& thread);

  const UpperLibrary& terms_;
  Level least_level_;
  std::array<Operand, kMostOperands> operands_;
  size_t count_ = 0;
};

// The first call may come before the driver is loaded, and a backend made then would stay without it.
bool cuda_is_loaded();

}  // namespace memguard::libraries
