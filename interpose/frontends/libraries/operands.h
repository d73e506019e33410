// Calls that queue kernels on buffers which their arguments name exactly: BLAS routines and collectives.
#pragma once

#include <span>
#include <string>

#include "interpose/calls/commands/submission.h"
#include "interpose/frontends/libraries/dense_calls.h"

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
  // 0 unless they are one run of bytes.
  Size dense_size() const {
    const Size slice = (Checked(width) * rows).saturated();
    const bool dense =
        (rows == 1 || pitch == width) && (slices == 1 || (stride > 0 && static_cast<Size>(stride) == slice));
    return dense ? (Checked(slice) * slices).saturated() : 0;
  }
  bool operator==(const Strided&) const = default;
};

struct Operand {
  size_t number = 0;  // the front end's
  Side side = Side::source;
  Strided bytes;            // all of them must be there
  Strided touched = bytes;  // those that the call is sure to touch, which for a triangle are fewer

  Size dense_size() const { return touched == bytes ? bytes.dense_size() : 0; }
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

  // Puts the call's work in the order of its stream, and forwards it. Within a Scope.
  virtual Status queue(ThreadState& thread);

  std::span<const Operand> operands() const { return std::span(operands_).first(count_); }
  void add(const Operand& operand) {
    if (!operand.bytes.empty()) operands_[count_++] = operand;
  }

  // Keeps the operands under that digest, if they are dense. `word_of` gives the argument for an operand's
  // number.
  struct Scalar {
    uint8_t word = 0;
    Size size = 0;
  };
  void remember(ThreadState& thread, uint64_t digest, std::array<Scalar, 2> on_host,
                FunctionRef<uint8_t(size_t)> word_of) const;

  const Invocation& call_;
  Stream stream_;
  bool waits_ = false;            // the call returns only when its work is done
  bool may_be_deferred_ = false;  // to a later call, which queues it

 private:
  static constexpr size_t kMostOperands = 7;

  std::optional<Status> run_if_dense(ThreadState& thread);
  std::optional<Result> check(ThreadState& thread);

  const UpperLibrary& terms_;
  Level least_level_;
  std::array<Operand, kMostOperands> operands_;
  size_t count_ = 0;
};

// Above HIP, memguard's own calls would change the thread's last error. With this around them, only the
// library's do.
class LastErrorKeeper {
 public:
  explicit LastErrorKeeper(const Invocation& invocation);
  LastErrorKeeper(const LastErrorKeeper&) = delete;
  LastErrorKeeper& operator=(const LastErrorKeeper&) = delete;
  ~LastErrorKeeper();

 private:
  bool needed_;
};

void add_to(Submission& work, const Operand& operand);

// For Library::backend.
Backend& cuda_backend(Runtime& runtime);
Backend& hip_backend(Runtime& runtime);
// The first call may come before the driver is loaded, and a backend made then would stay without it.
bool cuda_is_loaded();

}  // namespace memguard::libraries
