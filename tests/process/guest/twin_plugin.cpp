// Built twice, with only the function's name changed, so that both have their code at the same offsets.
#include <cuda.h>

extern "C" CUresult TWIN(CUdeviceptr* buffer) { return cuMemAlloc(buffer, 256); }
