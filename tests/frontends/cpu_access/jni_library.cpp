// The native method of Faults.java. It uses nothing of the JVM's, and so needs no JNI header.
#include <cuda.h>

// Adds `amount` to a counter on the device with the CPU, and returns what the device then holds.
extern "C" int add_on_device(void*, void*, int amount) asm("Java_Faults_addOnDevice");

int add_on_device(void*, void*, int amount) {
  static CUdeviceptr counter = 0;
  if (counter == 0) {
    CUcontext context = nullptr;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    if (cuMemAlloc(&counter, sizeof(int)) != CUDA_SUCCESS) return -1;
    cuMemsetD32(counter, 0, 1);
  }
  *reinterpret_cast<int*>(counter) += amount;
  int total = -1;
  cuMemcpyDtoH(&total, counter, sizeof total);
  return total;
}
