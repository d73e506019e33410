// The calls of NCCL, and of RCCL, which has the same names. tests/frontends/nccl/abi_check.cpp holds this
// against NCCL's header.
#pragma once

#include <string>
#include <string_view>

#include "interpose/calls/stream_calls.h"
#include "interpose/frontends/libraries/gate.h"

namespace memguard::nccl {

inline constexpr Status kSystemError = 2;
inline constexpr Status kInvalidArgument = 4;
inline constexpr Status kInProgress = 7;  // a communicator that does not block has taken the call

std::string status_text(Status status);

// By ncclDataType_t.
inline constexpr std::array<Size, 12> kElementSizes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

// How many times `count` elements a rank's buffer has.
enum class Share : uint8_t { none, one, each_rank };

struct Buffer {
  Share at_root = Share::none;
  Share elsewhere = at_root;
};

Status guard_collective(const libraries::Invocation& invocation);

// One letter for each parameter: the `s`end and `r`eceive buffers or one `b`uffer for both, the count `n`,
// the `t`ype, the r`o`ot, the `c`ommunicator, the stream `q`, and `-` for one that memguard does not read.
struct Collective : libraries::Signature {
  consteval Collective(std::string_view letters, Buffer sent, Buffer received, bool keeps_own_part = true)
      : Signature{guard_collective, letters.size()},
        parameters(letters),
        send(sent),
        receive(received),
        keeps_own(keeps_own_part) {}

  std::string_view parameters;
  Buffer send;
  Buffer receive;
  bool keeps_own;  // in place, a rank's own part is not written
  StreamCall::Effect effect = StreamCall::Effect::none;
};

inline constexpr bool kWritesAll = false;
// clang-format off
inline constexpr Collective kAllReduce     {"srnt-cq",  {Share::one}, {Share::one}, kWritesAll};
inline constexpr Collective kReduce        {"srnt-ocq", {Share::one}, {Share::one, Share::none}, kWritesAll};
inline constexpr Collective kReduceScatter {"srnt-cq",  {Share::each_rank}, {Share::one}, kWritesAll};
inline constexpr Collective kBroadcast     {"srntocq",  {Share::one, Share::none}, {Share::one}};
inline constexpr Collective kBcast         {"bntocq",   {Share::one, Share::none}, {Share::one}};
inline constexpr Collective kAllGather     {"srntcq",   {Share::one}, {Share::each_rank}};
inline constexpr Collective kAllToAll      {"srntcq",   {Share::each_rank}, {Share::each_rank}, kWritesAll};
inline constexpr Collective kGather        {"srntocq",  {Share::one}, {Share::each_rank, Share::none}};
inline constexpr Collective kScatter       {"srntocq",  {Share::each_rank, Share::none}, {Share::one}};
inline constexpr Collective kSend          {"snt-cq",   {Share::one}, {}};
inline constexpr Collective kRecv          {"rnt-cq",   {}, {Share::one}};

#define MEMGUARD_COLLECTIVES(X) \
  X(ncclAllReduce, kAllReduce); X(ncclReduce, kReduce); X(ncclReduceScatter, kReduceScatter); \
  X(ncclBroadcast, kBroadcast); X(ncclBcast, kBcast); X(ncclAllGather, kAllGather); X(ncclAlltoAll, kAllToAll); \
  X(ncclGather, kGather); X(ncclScatter, kScatter); X(ncclSend, kSend); X(ncclRecv, kRecv)
// clang-format on

// A one-sided call, which orders its stream with another rank's. Before NCCL 2.29 a fork had the same names
// with other parameters, so as many words as the longest has are forwarded.
struct OneSided : Collective {
  static constexpr int kFirstVersion = 22900;
  consteval OneSided(std::string_view letters, Buffer sent, StreamCall::Effect order)
      : Collective(letters, sent, {}) {
    words = 11;
    effect = order;
  }
};

inline constexpr OneSided kPutSignal{"snt------cq", {Share::one}, StreamCall::Effect::signals};
inline constexpr OneSided kSignal{"----cq", {}, StreamCall::Effect::signals};
inline constexpr OneSided kWaitSignal{"--cq", {}, StreamCall::Effect::waits_unseen};

}  // namespace memguard::nccl
