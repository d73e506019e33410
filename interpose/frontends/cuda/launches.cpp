// The entry points that queue work that may write anywhere, or wait for the GPU.
#include "interpose/engine/hooks.h"
#include "interpose/frontends/cuda/driver.h"

namespace memguard::cuda {

#define LAUNCH(symbol) CUDA_ENTRIES(symbol, _ptsz, Opaque<decltype(::symbol)>::launch)
#define OLD_LAUNCH(symbol) CUDA_ENTRY(symbol, Opaque<decltype(::symbol)>::launch)
#define WAIT(symbol) CUDA_ENTRY(symbol, Opaque<decltype(::symbol)>::wait)

LAUNCH(cuLaunchKernel);
LAUNCH(cuLaunchKernelEx);
LAUNCH(cuLaunchCooperativeKernel);
LAUNCH(cuStreamWriteValue32);
LAUNCH(cuStreamWriteValue32_v2);
LAUNCH(cuStreamWriteValue64);
LAUNCH(cuStreamWriteValue64_v2);
LAUNCH(cuStreamBatchMemOp);
LAUNCH(cuStreamBatchMemOp_v2);
OLD_LAUNCH(cuLaunch);
OLD_LAUNCH(cuLaunchGrid);
OLD_LAUNCH(cuLaunchGridAsync);
OLD_LAUNCH(cuLaunchCooperativeKernelMultiDevice);
CUDA_NEWER_ENTRIES(cuMemBatchDecompressAsync, _ptsz,
                   Opaque<CUresult(void*, size_t, unsigned, size_t*, CUstream)>::launch);

WAIT(cuCtxSynchronize);
CUDA_NEWER_ENTRY(cuCtxSynchronize_v2, Opaque<CUresult(CUcontext)>::wait);
WAIT(cuStreamSynchronize);
WAIT(cuStreamSynchronize_ptsz);
WAIT(cuStreamQuery);
WAIT(cuStreamQuery_ptsz);
WAIT(cuEventSynchronize);
WAIT(cuEventQuery);

// As at any wrapper, the CPU's stores to device memory are sent first, which a capture would forbid.
CUDA_ENTRIES(cuStreamBeginCapture_v2, _ptsz, Opaque<decltype(::cuStreamBeginCapture_v2)>::begin_capture);
CUDA_NEWER_ENTRIES(
    cuStreamBeginCaptureToGraph, _ptsz,
    Opaque<CUresult(CUstream, CUgraph, const CUgraphNode*, const void*, size_t, int)>::begin_capture);
CUDA_ENTRIES(cuStreamEndCapture, _ptsz, Opaque<decltype(::cuStreamEndCapture)>::end_capture);

}  // namespace memguard::cuda
