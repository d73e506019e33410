// Which calls a stream capture tolerates.
#include <bit>
#include <functional>
#include <thread>

#include "tests/simulators/conformance/scene.h"

namespace memguard::conformance {

namespace {

constexpr CUstreamCaptureMode kRelaxed = CU_STREAM_CAPTURE_MODE_RELAXED;

/// The call's result, and that of ending the capture afterwards.
std::string during(CUstream on, const std::function<CUresult()>& call,
                   CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) {
  begin_capture(on, mode);
  const CUresult result = call();
  CUgraph graph = nullptr;
  return std::to_string(result) + " then " + std::to_string(cuStreamEndCapture(on, &graph));
}

CUresult relaxed(const std::function<CUresult()>& call) {
  CUstreamCaptureMode mode = kRelaxed;
  need(cuThreadExchangeStreamCaptureMode(&mode));
  const CUresult result = call();
  need(cuThreadExchangeStreamCaptureMode(&mode));
  return result;
}

CUresult in_another_thread(const std::function<CUresult()>& call) {
  CUresult result = CUDA_SUCCESS;
  std::thread([&, shared = context()] {
    cuCtxSetCurrent(shared);
    result = call();
  }).join();
  return result;
}

CUresult allocate() {
  Address address = 0;
  return cuMemAlloc(&address, 64);
}

/// Captures a write to the second block of a layout, which is made usable only before the instantiation.
/// Gives the results of the call and of the instantiation, and the byte after a launch.
std::string completed_late(const std::string& layout,
                           const std::function<CUresult(Address, CUstream)>& write) {
  CUstream on = stream();
  const Address to = blocks(layout) + kG;
  begin_capture(on);
  CUresult result = write(to, on);
  CUgraph graph = end_capture(on);
  if (result != CUDA_SUCCESS) return std::to_string(result);
  if (layout[1] == '.') map_block(to, 0);
  need(grant(to, kG, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  CUgraphExec exec = nullptr;
  result = cuGraphInstantiateWithFlags(&exec, graph, 0);
  if (result != CUDA_SUCCESS) return "0 then " + std::to_string(result);
  need(cuGraphLaunch(exec, on));
  need(cuStreamSynchronize(on));
  return "0 then 0 then " + std::to_string(byte_at(to));
}

}  // namespace

#define DURING(call, expected) EXPECT(during(on, [&] { return call; }), expected)

CHECK(queries_during_capture) {
  CUstream on = stream();
  const Address base = blocks("#.#");
  const CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, 0};
  unsigned long long answer = 0;
  CUdevice device = 0;
  CUcontext owner = nullptr;
  CUstreamCaptureStatus status{};
  DURING(cuMemGetAddressRange(&answer, nullptr, base), "0 then 0");
  DURING(cuMemGetAddressRange(&answer, nullptr, base + kG), "500 then 0");
  DURING(cuPointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, base), "0 then 0");
  DURING(cuMemGetAccess(&answer, &location, base), "0 then 0");
  DURING(cuCtxGetDevice(&device), "0 then 0");
  DURING(cuStreamGetCtx(on, &owner), "0 then 0");
  DURING(cuStreamIsCapturing(nullptr, &status), "0 then 0");
  on = stream(CU_STREAM_DEFAULT);
  DURING(cuStreamIsCapturing(nullptr, &status), "906 then 0");
}

CHECK(unsafe_calls_during_capture) {
  CUstream on = stream();
  CUstream other = stream();
  CUevent earlier = event();
  OK(cuEventRecord(earlier, other));
  OK(cuEventSynchronize(earlier));
  const Address device = plain(64);
  const Address locked = pinned(64);
  const Address buffer = pageable(kPage);
  Address address = 0;
  void* pointer = nullptr;
  CUmodule loaded = nullptr;
  unsigned flags = 0;
  unsigned long long id = 0;
  int priority = 0;
  struct Call {
    const char* name;
    const char* strictly;
    std::function<CUresult()> run;
  };
  const Call calls[] = {
      {"cuMemAlloc", "900 then 901", allocate},
      {"cuMemHostAlloc", "900 then 901", [&] { return cuMemHostAlloc(&pointer, 64, 0); }},
      {"cuMemHostRegister", "900 then 901",
       [&] { return cuMemHostRegister(host(pageable(kPage)), kPage, 0); }},
      {"cuMemFree", "900 then 901", [&] { return cuMemFree(device); }},
      {"cuMemFreeHost", "900 then 901", [&] { return cuMemFreeHost(host(locked)); }},
      {"cuMemAllocAsync elsewhere", "900 then 901", [&] { return cuMemAllocAsync(&address, 64, other); }},
      {"cuEventQuery", "900 then 901", [&] { return cuEventQuery(earlier); }},
      {"cuEventSynchronize", "900 then 901", [&] { return cuEventSynchronize(earlier); }},
      {"cuStreamQuery elsewhere", "900 then 901", [&] { return cuStreamQuery(other); }},
      {"cuStreamSynchronize elsewhere", "900 then 901", [&] { return cuStreamSynchronize(other); }},
      {"cuStreamGetFlags elsewhere", "0 then 0", [&] { return cuStreamGetFlags(other, &flags); }},
      {"cuStreamGetId elsewhere", "0 then 0", [&] { return cuStreamGetId(other, &id); }},
      {"cuStreamGetPriority elsewhere", "0 then 0", [&] { return cuStreamGetPriority(other, &priority); }},
      {"cuModuleLoadData", "0 then 0", [&] { return cuModuleLoadData(&loaded, kPtx); }},
      {"cuMemcpyHtoD", "0 then 0", [&, to = plain(64)] { return cuMemcpyHtoD(to, host(buffer), 64); }},
      {"cuMemSetAccess", "0 then 0",
       [base = blocks("#")] { return grant(base, kG, CU_MEM_ACCESS_FLAGS_PROT_READ); }},
  };
  for (const Call& call : calls) {
    about(call.name);
    DURING(call.run(), call.strictly);
    DURING(relaxed(call.run), "0 then 0");
  }
}

CHECK(queries_of_the_captured_stream) {
  CUstream on = stream();
  CUevent inside = event();
  unsigned flags = 0;
  unsigned long long id = 0;
  DURING(cuStreamGetFlags(on, &flags), "900 then 901");
  DURING(cuStreamGetId(on, &id), "900 then 901");
  DURING(cuStreamQuery(on), "900 then 901");
  about("relaxed");
  EXPECT(during(
             on, [&] { return cuStreamGetFlags(on, &flags); }, kRelaxed),
         "900 then 901");
  EXPECT(during(
             on, [&] { return cuStreamGetId(on, &id); }, kRelaxed),
         "900 then 901");
  EXPECT(during(
             on, [&] { return cuStreamQuery(on); }, kRelaxed),
         "900 then 901");
  const auto query_inside = [&] {
    OK(cuEventRecord(inside, on));
    return cuEventQuery(inside);
  };
  EXPECT(during(on, query_inside, kRelaxed), "907 then 901");
}

CHECK(queries_beside_a_capture) {
  CUstream on = stream();
  CUstream other = stream();
  const auto query = [&] { return cuStreamQuery(other); };
  const auto query_legacy = [] { return cuStreamQuery(CU_STREAM_LEGACY); };
  DURING(in_another_thread(query), "900 then 901");
  DURING(in_another_thread([&] { return relaxed(query); }), "0 then 0");
  DURING(relaxed(query_legacy), "0 then 0");
  about("of a blocking stream");
  on = stream(CU_STREAM_DEFAULT);
  DURING(relaxed(query), "0 then 0");
  DURING(relaxed(query_legacy), "906 then 901");
}

CHECK(events_during_capture) {
  CUstream on = stream();
  CUevent done = event();
  EXPECT(cuEventRecordWithFlags(done, on, CU_EVENT_RECORD_EXTERNAL), 401);
  begin_capture(on);
  OK(cuEventRecordWithFlags(done, on, CU_EVENT_RECORD_EXTERNAL));
  CUgraphExec exec = instantiate(end_capture(on));
  const Gate gate(on);
  OK(cuGraphLaunch(exec, on));
  EXPECT(cuEventQuery(done), 600);
  gate.open();
  OK(cuEventSynchronize(done));
  using ContextCall = CUresult (*)(CUcontext, CUevent);
  for (const char* name : {"cuCtxRecordEvent", "cuCtxWaitEvent"}) {
    about(name);
    const auto call = reinterpret_cast<ContextCall>(entry_point(name, 12050));
    DURING(relaxed([&] { return call(context(), done); }), "900 then 901");
  }
}

CHECK(capture_modes) {
  CUstream on = stream();
  EXPECT(during(on, allocate, kRelaxed), "0 then 0");
  EXPECT(during(on, allocate, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "900 then 901");
  DURING(in_another_thread(allocate), "900 then 901");
  EXPECT(during(
             on, [] { return in_another_thread(allocate); }, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
         "0 then 0");
  EXPECT(during(on, cuCtxSynchronize, kRelaxed), "900 then 901");
  DURING(cuStreamSynchronize(on), "900 then 901");
  EXPECT(cuStreamBeginCapture(nullptr, kRelaxed), 900);
  const Address device = plain(64);
  on = stream(CU_STREAM_DEFAULT);
  DURING(cuMemsetD8(device, 0, 64), "906 then 901");
}

CHECK(copies_during_capture) {
  CUstream on = stream();
  const Address device = plain(64);
  const Address buffer = pageable(64, 1);
  const CUDA_MEMCPY2D sparse = shape_2d({kDevice, device, 1}, {kDevice, blocks("#.#"), 2 * kG}, 1, 2);
  const Address split = registered(2 * kPage, kPage) + kPage - 8;
  const Address from_pool = pooled(64, on);
  DURING(cuMemcpy2DAsync(&sparse, on), "1 then 0");
  DURING(cuMemcpyHtoDAsync(device, host(buffer), 65, on), "1 then 0");
  DURING(cuMemcpyHtoDAsync(device, host(split), 64, on), "1 then 0");
  DURING(cuMemcpyHtoDAsync(buffer, host(device), 64, on), "1 then 0");

  DURING(cuMemcpyDtoHAsync(host(buffer), device, 64, on), "0 then 0");
  DURING(cuMemcpyAsync(buffer, buffer + 32, 32, on), "0 then 0");
  DURING(cuMemcpyPeerAsync(device, context(), device + 32, context(), 32, on), "900 then 901");
  auto peer =
      std::bit_cast<CUDA_MEMCPY3D_PEER>(shape_3d({kDevice, device}, {kDevice, device + 32}, 32, 1, 1));
  peer.srcContext = peer.dstContext = context();
  DURING(cuMemcpy3DPeerAsync(&peer, on), "900 then 901");
  DURING(cuMemFreeAsync(from_pool, on), "1 then 0");

  about("a pageable source is read at each launch");
  begin_capture(on);
  OK(cuMemcpyHtoDAsync(device, host(buffer), 64, on));
  CUgraphExec exec = instantiate(end_capture(on));
  host(buffer)[0] = 2;
  OK(cuGraphLaunch(exec, on));
  OK(cuStreamSynchronize(on));
  EXPECT(byte_at(device), 2);
  DURING(cuGraphLaunch(exec, on), "900 then 901");
}

CHECK(fills_are_checked_at_instantiation) {
  CUstream on = stream();
  const auto captured = [&](Address to, size_t pitch, size_t width, size_t height) {
    begin_capture(on);
    const CUresult result = cuMemsetD2D16Async(to, pitch, 0, width / 2, height, on);
    CUgraphExec exec = nullptr;
    return std::to_string(result) + " then " +
           std::to_string(cuGraphInstantiateWithFlags(&exec, end_capture(on), 0));
  };
  const Address device = plain(64);
  const Address base = blocks("#.#n");
  EXPECT(captured(device, 32, 32, 2), "0 then 0");
  EXPECT(captured(device, 0, 66, 1), "0 then 1");
  EXPECT(captured(base, 2 * kG, 2, 2), "0 then 1");
  EXPECT(captured(base + kG, 0, 2, 1), "0 then 1");
  EXPECT(captured(base + 3 * kG, 0, 2, 1), "0 then 1");
  EXPECT(captured(pageable(64), 0, 2, 1), "0 then 1");
  EXPECT(captured(device + 1, 0, 2, 1), "1 then 0");
  EXPECT(captured(device, 4, 8, 2), "1 then 0");
  EXPECT(captured(device, 0, 0, 1), "0 then 0");
}

CHECK(memory_that_comes_after_its_capture) {
  const Address from = pinned(64, 9);
  const auto fill = [](Address to, CUstream on) { return cuMemsetD8Async(to, 9, 64, on); };
  const auto upload = [&](Address to, CUstream on) { return cuMemcpyHtoDAsync(to, host(from), 64, on); };
  const auto offset_row = [&](Address to, CUstream on) {
    const CUDA_MEMCPY2D copy =
        shape_2d({.type = kDevice, .address = to - kG, .pitch = kG, .y = 1}, {kHost, from, 64}, 64, 1);
    return cuMemcpy2DAsync(&copy, on);
  };
  EXPECT(completed_late("#.", fill), "0 then 0 then 9");
  EXPECT(completed_late("#n", fill), "0 then 0 then 9");
  EXPECT(completed_late("#r", fill), "0 then 0 then 9");
  EXPECT(completed_late("#.", upload), "1");
  EXPECT(completed_late("#n", upload), "1");
  EXPECT(completed_late("#r", upload), "1");
  EXPECT(completed_late("#.", offset_row), "0 then 0 then 9");
  EXPECT(completed_late("#n", offset_row), "0 then 0 then 9");
}

CHECK(forks_and_joins) {
  CUstream on = stream();
  CUstream side = stream();
  CUevent fork = event();
  CUevent join = event();
  const Address device = plain(64);
  const auto branch = [&] {
    OK(cuEventRecord(fork, on));
    OK(cuStreamWaitEvent(side, fork, 0));
    return cuMemsetD8Async(device, 5, 32, side);
  };
  DURING(branch(), "0 then 904");
  OK(cuEventRecord(join, side));
  DURING(cuStreamWaitEvent(on, join, 0), "905 then 901");
  begin_capture(on);
  OK(branch());
  OK(cuEventRecord(join, side));
  OK(cuStreamWaitEvent(on, join, 0));
  OK(cuMemcpyDtoDAsync(device + 32, device, 32, on));
  OK(cuGraphLaunch(instantiate(end_capture(on)), on));
  OK(cuStreamSynchronize(on));
  EXPECT(byte_at(device + 63), 5);
}

}  // namespace memguard::conformance
