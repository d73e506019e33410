#include "interpose/frontends/cuda/strided_kernel.h"

#include <bit>

namespace memguard::cuda {
namespace {

// PTX, which the driver compiles, so that the build needs no nvcc.
constexpr const char* kSource =
#include "strided_copy.ptx.inc"
    ;

// Loading takes about 100 ms, and a piece about 5 µs. A single repair loads the kernel only if its pieces
// would take as long. Repairs that recur are likely to go on, so they load it much sooner.
constexpr Size kPiecesInOneRepair = 20'000;
constexpr Size kPiecesInEarlierRepairs = 1'000;

constexpr unsigned kThreadsInBlock = 256;
constexpr Size kMostBlocks = 4096;

}  // namespace

bool StridedKernel::ready(uint64_t context, Size pieces, bool at_any_cost, bool must_not_wait) {
  std::unique_lock lock(mutex_);
  State& state = contexts_[context];
  if (state.tried) return state.function != nullptr;
  if (!at_any_cost &&
      (must_not_wait || (pieces < kPiecesInOneRepair && state.pieces_sent < kPiecesInEarlierRepairs))) {
    state.pieces_sent += pieces;
    return false;
  }
  state.tried = true;  // other threads send pieces meanwhile
  lock.unlock();

  CUfunction function = driver_.load_kernel(kSource, "memguard_strided_copy");
  lock.lock();
  contexts_[context].function = function;
  return function != nullptr;
}

Status StridedKernel::launch(uint64_t context, const Transfer& transfer, CUstream stream) {
  std::unique_lock lock(mutex_);
  CUfunction function = contexts_[context].function;
  lock.unlock();

  const Extent& extent = transfer.extent;
  const auto strides = [&](const Endpoint& end) {
    return std::array<uint64_t, 3>{end.base, extent.height > 1 ? end.pitch : 0,
                                   extent.depth > 1 ? end.pitch * end.slice_rows : 0};
  };
  auto to = strides(transfer.destination);
  auto from = transfer.is_fill() ? decltype(to){} : strides(transfer.source);
  auto shift = static_cast<uint32_t>(
      std::countr_zero(16 | extent.width | to[0] | to[1] | to[2] | from[0] | from[1] | from[2]));
  uint64_t width = extent.width >> shift;
  uint64_t height = extent.height;
  uint64_t total = width * extent.rows();
  uint32_t pattern = transfer.fill.value * (transfer.fill.element == 1   ? 0x01010101U
                                            : transfer.fill.element == 2 ? 0x00010001U
                                                                         : 1U);

  std::array<void*, 11> arguments = {&to[0], &to[1],  &to[2], &from[0], &from[1], &from[2],
                                     &width, &height, &total, &shift,   &pattern};
  const auto blocks =
      static_cast<unsigned>(std::min((total + kThreadsInBlock - 1) / kThreadsInBlock, kMostBlocks));
  return driver_.cuLaunchKernel(function, blocks, 1, 1, kThreadsInBlock, 1, 1, 0, stream, arguments.data(),
                                nullptr);
}

void StridedKernel::forget(uint64_t context) {
  const std::lock_guard lock(mutex_);
  contexts_.erase(context);
}

}  // namespace memguard::cuda
