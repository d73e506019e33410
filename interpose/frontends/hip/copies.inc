// The entry points of copies.cpp. Each macro gives the forms of one call, from its translator.
#define HIP_WITH_ASYNC(name, translate, ...) \
  HIP_ENTRY(name, kBlocking<translate>, __VA_ARGS__) HIP_ENTRY(name##Async, Capturable<translate>::handler, __VA_ARGS__, StreamHandle)
#define HIP_WITH_BOTH(name, translate, ...) \
  HIP_ENTRY_WITH_SPT(name, kBlocking<translate>, __VA_ARGS__) HIP_ENTRY_WITH_SPT(name##Async, Capturable<translate>::handler, __VA_ARGS__, StreamHandle)

HIP_WITH_BOTH(hipMemcpy, copy, void*, const void*, size_t, CopyKind)
HIP_ENTRY(hipMemcpyWithStream, kBlocking<copy_and_wait>, void*, const void*, size_t, CopyKind, StreamHandle)
HIP_WITH_ASYNC(hipMemcpyHtoD, directed<kHostToDevice>, void*, const void*, size_t)
HIP_WITH_ASYNC(hipMemcpyDtoH, directed<kDeviceToHost>, void*, const void*, size_t)
HIP_WITH_ASYNC(hipMemcpyDtoD, directed<kDeviceToDevice>, void*, const void*, size_t)
HIP_WITH_BOTH(hipMemcpy2D, copy_2d, void*, size_t, const void*, size_t, size_t, size_t, CopyKind)
HIP_WITH_ASYNC(hipMemcpyParam2D, described_2d, const Copy2D*)
HIP_ENTRY(hipDrvMemcpy2DUnaligned, kBlocking<described_2d>, const Copy2D*)
HIP_WITH_BOTH(hipMemcpy3D, described_3d, const Copy3D*)

// Some releases carry these out at once under capture, so a graph cannot be held to them.
HIP_ENTRY(hipMemcpyPeer, kBlocking<peer>, void*, int, const void*, int, size_t)
HIP_ENTRY(hipMemcpyPeerAsync, kQueued<peer>, void*, int, const void*, int, size_t, StreamHandle)
HIP_ENTRY(hipDrvMemcpy3D, kBlocking<driver_3d>, const void*)
HIP_ENTRY(hipDrvMemcpy3DAsync, kQueued<driver_3d>, const void*, StreamHandle)
HIP_ENTRY(hipMemcpy3DPeer, kBlocking<peer_3d>, const PeerCopy3D*)
HIP_ENTRY(hipMemcpy3DPeerAsync, kQueued<peer_3d>, const PeerCopy3D*, StreamHandle)

HIP_WITH_BOTH(hipMemcpyToSymbol, to_symbol, const void*, const void*, size_t, size_t, CopyKind)
HIP_WITH_BOTH(hipMemcpyFromSymbol, from_symbol, void*, const void*, size_t, size_t, CopyKind)
HIP_WITH_BOTH(hipMemcpy2DToArray, to_array_2d, Array, size_t, size_t, const void*, size_t, size_t, size_t, CopyKind)
HIP_WITH_BOTH(hipMemcpy2DFromArray, from_array_2d, void*, size_t, Array, size_t, size_t, size_t, size_t, CopyKind)
HIP_WITH_ASYNC(hipMemcpyHtoA, to_array<kHostToDevice>, Array, size_t, const void*, size_t)
HIP_WITH_ASYNC(hipMemcpyAtoH, from_array<kDeviceToHost>, void*, Array, size_t, size_t)
HIP_ENTRY(hipMemcpyDtoA, kBlocking<to_array<kDeviceToDevice>>, Array, size_t, const void*, size_t)
HIP_ENTRY(hipMemcpyAtoD, kBlocking<from_array<kDeviceToDevice>>, void*, Array, size_t, size_t)

HIP_WITH_BOTH(hipMemset, (fill<int, uint8_t>), void*, int, size_t)
HIP_WITH_ASYNC(hipMemsetD8, fill<unsigned char>, void*, unsigned char, size_t)
HIP_WITH_ASYNC(hipMemsetD16, fill<unsigned short>, void*, unsigned short, size_t)
HIP_WITH_ASYNC(hipMemsetD32, (fill<int, uint32_t>), void*, int, size_t)
HIP_WITH_BOTH(hipMemset2D, fill_2d<int>, void*, size_t, int, size_t, size_t)
HIP_WITH_ASYNC(hipMemsetD2D8, fill_2d<unsigned char>, void*, size_t, unsigned char, size_t, size_t)
HIP_WITH_BOTH(hipMemset3D, fill_3d, PitchedPointer, int, Size3)

HIP_ENTRY(hipMemcpyBatchAsync, Batches::linear, void**, void**, size_t*, size_t, BatchAttributes*, size_t*, size_t, size_t*, StreamHandle)
HIP_ENTRY(hipMemcpy3DBatchAsync, Batches::boxes, size_t, BatchCopy3D*, size_t*, unsigned long long, StreamHandle)
