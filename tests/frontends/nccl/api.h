// The part of NCCL that the tests call and the stand-in defines, so that they need none of its headers.
#pragma once

#include <cstddef>

using Communicator = struct ncclComm*;
using NcclStream = struct CUstream_st*;

constexpr int kNcclBytes = 1;
constexpr int kNcclFloats = 7;
constexpr int kNcclSum = 0;

struct NcclSignals {
  int count, peer, index, context;
};

extern "C" {
int ncclGetVersion(int* version);
int ncclCommInitAll(Communicator* made, int count, const int* devices);
int ncclCommCount(Communicator communicator, int* count);
int ncclCommUserRank(Communicator communicator, int* rank);
int ncclGroupStart();
int ncclGroupEnd();
int ncclAllReduce(const void* from, void* to, size_t count, int type, int operation, Communicator,
                  NcclStream);
int ncclReduce(const void* from, void* to, size_t count, int type, int operation, int root, Communicator,
               NcclStream);
int ncclReduceScatter(const void* from, void* to, size_t count, int type, int operation, Communicator,
                      NcclStream);
int ncclBroadcast(const void* from, void* to, size_t count, int type, int root, Communicator, NcclStream);
int ncclBcast(void* buffer, size_t count, int type, int root, Communicator, NcclStream);
int ncclAllGather(const void* from, void* to, size_t count, int type, Communicator, NcclStream);
int ncclAlltoAll(const void* from, void* to, size_t count, int type, Communicator, NcclStream);
int ncclGather(const void* from, void* to, size_t count, int type, int root, Communicator, NcclStream);
int ncclScatter(const void* from, void* to, size_t count, int type, int root, Communicator, NcclStream);
int ncclSend(const void* from, size_t count, int type, int peer, Communicator, NcclStream);
int ncclRecv(void* to, size_t count, int type, int peer, Communicator, NcclStream);
// From NCCL 2.29 on, so a real library may lack them.
[[gnu::weak]] int ncclPutSignal(const void* from, size_t count, int type, int peer, void* window,
                                size_t offset, int index, int context, unsigned flags, Communicator,
                                NcclStream);
[[gnu::weak]] int ncclSignal(int peer, int index, int context, unsigned flags, Communicator, NcclStream);
[[gnu::weak]] int ncclWaitSignal(int count, NcclSignals* awaited, Communicator, NcclStream);
}
