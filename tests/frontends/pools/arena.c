/* arena [fixed]: an arena that tells of its blocks through the installed header. An offset in bytes is added
 * to a pointer to floats, so a row lands partly in the next block. */
#include <cuda.h>
#include <memguard.h>
#include <stdio.h>

static char* next_free;

static float* take(size_t size) {
  void* block = next_free;
  next_free += size;
  memguard_block_made(block, size, NULL);
  return block;
}

int main(int count, char** words) {
  static const char row[1024] = {7};
  CUcontext context;
  CUdeviceptr arena;
  (void)words;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
      cuMemAlloc(&arena, 8192))
    return 1;
  next_free = (char*)arena;
  float* image = take(4096);
  float* weights = take(4096);
  printf("status=%d\n", cuMemcpyHtoD((CUdeviceptr)(image + (count > 1 ? 896 / 4 : 896)), row, sizeof row));
  memguard_block_ended(image);
  memguard_block_ended(weights);
  printf("loader_error=%d\n", dlerror() != NULL);
  return 0;
}
