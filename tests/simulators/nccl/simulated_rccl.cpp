// Enough of librccl to show that its calls are judged as HIP's. It moves nothing.
#include "tests/frontends/nccl/api.h"

int ncclCommCount(Communicator, int* count) {
  *count = 1;
  return 0;
}

int ncclAllReduce(const void*, void*, size_t, int, int, Communicator, NcclStream) { return 0; }
