// Compiles only if memguard's own declarations of NCCL agree with its header.
#include <nccl.h>

#include <type_traits>

#include "interpose/frontends/nccl/calls.h"

namespace memguard::nccl {

static_assert(kSystemError == ncclSystemError && kInvalidArgument == ncclInvalidArgument &&
              kInProgress == ncclInProgress);
static_assert(kElementSizes[ncclInt8] == 1 && kElementSizes[ncclUint8] == 1 &&
              kElementSizes[ncclInt32] == 4 && kElementSizes[ncclUint32] == 4 &&
              kElementSizes[ncclInt64] == 8 && kElementSizes[ncclUint64] == 8 &&
              kElementSizes[ncclFloat16] == 2 && kElementSizes[ncclFloat32] == 4 &&
              kElementSizes[ncclFloat64] == 8);

template <class T>
constexpr std::string_view kLetters = std::is_same_v<T, const void*>      ? "s"
                                      : std::is_same_v<T, void*>          ? "rb"
                                      : std::is_same_v<T, size_t>         ? "n"
                                      : std::is_same_v<T, ncclDataType_t> ? "t"
                                      : std::is_same_v<T, ncclComm_t>     ? "c"
                                      : std::is_same_v<T, cudaStream_t>   ? "q"
                                      : std::is_same_v<T, int>            ? "o-"
                                                                          : "-";

template <class... Theirs>
constexpr bool fits(const Collective& row, ncclResult_t (*)(Theirs...)) {
  size_t i = 0;
  return row.words >= sizeof...(Theirs) && row.parameters.size() == sizeof...(Theirs) &&
         ((kLetters<Theirs>.find(row.parameters[i++]) != std::string_view::npos) && ...);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
#define CHECK_ROW(symbol, row) static_assert(fits(row, ::symbol))
MEMGUARD_COLLECTIVES(CHECK_ROW);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 0)
static_assert(fits(kPutSignal, ::ncclPutSignal) && fits(kSignal, ::ncclSignal) &&
              fits(kWaitSignal, ::ncclWaitSignal));
#endif
static_assert(!fits(kReduce, ::ncclAllReduce), "the comparison must be able to fail");

}  // namespace memguard::nccl
