// Short forms of driver calls for case programs. A failed set-up call fails the case. Messages are searched
// for the names of these functions, as the sites that made and ended a range.
#pragma once

#include <cuda.h>

#include "tests/support/byte_model.h"
#include "tests/support/case_frame.h"

namespace memguard::test {

// Makes a device's primary context current; it is retained when it is not active.
CUcontext use_device(int ordinal);
void reset_device();

Address allocate_device(std::size_t size);
void free_device(Address address);

CUmemAllocationProp memory_of_device(int ordinal);
CUmemGenericAllocationHandle create_handle(std::size_t size, int ordinal = 0);
void release_handle(CUmemGenericAllocationHandle handle);
Address reserve_blocks(std::size_t count, Address wanted = 0);
CUresult set_access(Address address, std::size_t size, CUmemAccess_flags rights, int ordinal = 0);
// Maps one granule and releases its handle. With no rights, access is not set at all.
void map_block(Address address, CUmemAccess_flags rights = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
               int ordinal = 0);
void unmap_block(Address address);

// Has the kernels `nothing` and `crash`, and the 256-byte global `table`.
CUmodule load_module();
// One kernel, from the PTX of its parameters and body. A GPU may wait for all its work when it loads code.
CUfunction load_kernel(const char* name, const char* parameters, const char* body = "{ ret; }");
void launch_kernel(const char* name, CUstream stream = nullptr);

CUDA_MEMCPY2D describe_2d(const Copy& copy);
CUDA_MEMCPY3D describe_3d(const Copy& copy);
CUDA_MEMCPY3D_PEER describe_peer(const Copy& copy, CUcontext to, CUcontext from);

// Ways to send a copy: the blocking call when the stream is null, and else its Async form.
using Send = CUresult (*)(const Copy& copy, CUstream stream);
CUresult copy_1d(const Copy& copy, CUstream stream);  // the labels choose the entry point
CUresult copy_2d(const Copy& copy, CUstream stream);
CUresult copy_2d_unaligned(const Copy& copy, CUstream stream);
CUresult copy_2d_without_pitch(const Copy& copy, CUstream stream);  // the destination's is given as 0
CUresult copy_3d(const Copy& copy, CUstream stream);
CUresult copy_3d_peer(const Copy& copy, CUstream stream);  // both ends in the current context

// A 2D fill with elements of 1, 2 or 4 bytes. The extent is in bytes.
CUresult fill_2d(const Side& to, const Extent& extent, std::uint32_t value, std::size_t element,
                 CUstream stream);

void begin_capture(CUstream stream);
CUgraph end_capture(CUstream stream);
// Destroys the graph: whatever a repair needs must live on with the executable.
CUgraphExec instantiate(CUgraph graph);
// Ends the capture and runs its graph to the end. Gives the error of its instantiation or launch, if any:
// only then is captured work judged.
CUresult run_capture(CUstream stream);

}  // namespace memguard::test
