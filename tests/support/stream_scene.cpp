#include "tests/support/stream_scene.h"

#include <cstring>

#include "include/memguard.h"
#include "tests/support/kernels.h"

namespace memguard::test {

CUcontext create_context() {
  CUcontext context = nullptr;
  OK(call("cuCtxCreate", 3020, &context, 0U, 0));
  return context;
}

CUgreenCtx create_green_context() {
  CUdevResource all{};
  CUdevResource part{};
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUcontext context = nullptr;
  unsigned groups = 1;
  OK(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
  OK(cuDevSmResourceSplitByCount(&part, &groups, &all, nullptr, 0, 8));
  OK(cuDevResourceGenerateDesc(&description, &part, 1));
  OK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  OK(cuCtxFromGreenCtx(&context, green));
  OK(cuCtxSetCurrent(context));
  return green;
}

CUstream new_stream(unsigned flags) {
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent new_event() {
  CUevent event = nullptr;
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  return event;
}

void order(CUstream first, CUstream then) {
  CUevent event = new_event();
  OK(cuEventRecord(event, first));
  OK(cuStreamWaitEvent(then, event, 0));
  OK(cuEventDestroy(event));
}

void hold(CUstream stream, void* which) { OK(cuLaunchHostFunc(stream, wait_for_release, which)); }

void finish(CUstream stream) {
  release_holds();
  OK(cuStreamSynchronize(stream));
}

void finish() {
  release_holds();
  OK(cuCtxSynchronize());
}

Address filled(unsigned char value, std::size_t size) {
  const Address address = allocate_device(size);
  OK(cuMemsetD8(address, value, size));
  finish();
  return address;
}

unsigned char* pinned(unsigned char value, std::size_t size) {
  void* memory = nullptr;
  OK(cuMemAllocHost(&memory, size));
  return static_cast<unsigned char*>(std::memset(memory, value, size));
}

Address make_block(Address address, std::size_t size, CUstream stream) {
  memguard_block_made(pointer(address), size, stream);
  return address;
}

void end_block(Address address) { memguard_block_ended(pointer(address)); }

Bytes contents(Address address, std::size_t size) {
  Bytes bytes(size);
  finish();
  OK(cuMemcpyDtoH(bytes.data(), address, size));
  return bytes;
}

Bytes pattern(unsigned char around, std::size_t first, std::size_t count, unsigned char value) {
  Bytes bytes(kBuffer, around);
  std::memset(&bytes[first], value, count);
  return bytes;
}

void conclude(CUresult result, bool right) {
  note("result", result);
  note("bytes", right ? "right" : "wrong");
}

Pair::Pair(bool is_faulty) : faulty(is_faulty), store(load_function(kStore)) {
  OK(launch_with(store, first, out, 0U));
  finish();
  take_waits_for_holds();
}

Pair::~Pair() {
  release_holds();
  for (CUstream stream : {first, second}) cuStreamDestroy(stream);
}

void Pair::order_unless_faulty() const {
  if (!faulty) order(first, second);
}

void Pair::overtake(CUstream later) const {
  if (faulty) OK(cuStreamSynchronize(later));
}

void Pair::conclude_by_order(CUresult result) const {
  overtake(second);
  note("result", result);
  note("overtook", faulty && take_waits_for_holds() == 0 && cuStreamQuery(first) == CUDA_ERROR_NOT_READY);
  finish();
}

void Pair::write_late(CUstream stream) const {
  hold(stream);
  OK(cuMemsetD8Async(buffer + 100, 7, 200, stream));
}

CUresult Pair::read(CUstream stream) const { return cuMemcpyDtoDAsync(out, buffer, kBuffer, stream); }

void Pair::expect_written(CUresult result) const {
  conclude(result, contents(out) == pattern(1, 100, 200, 7));
}

void Pair::read_and_conclude() const {
  const CUresult result = read(second);
  overtake(second);
  expect_written(result);
}

}  // namespace memguard::test
