// Correct programs that look faulty at first sight, and the faults that lie closest to them.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>
#include <cstring>
#include <thread>

#include "tests/support/cuda_scene.h"
#include "tests/support/unwrapped.h"

using namespace memguard::test;

namespace {

constexpr std::size_t kPage = 4096;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr auto kAllRights = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

// `mend` runs between the capture of a fill and the instantiation of its graph.
template <class Mend>
void fill_and_mend(Scene& scene, const Side& to, const Extent& extent, Mend mend) {
  begin_capture(scene.stream);
  OK(fill_2d(to, extent, 2, 1, scene.stream));
  CUgraph graph = end_capture(scene.stream);
  mend();
  CUgraphExec executable = nullptr;
  const CUresult result = cuGraphInstantiate(&executable, graph, 0);
  if (result == CUDA_SUCCESS) OK(cuGraphLaunch(executable, scene.stream));
  std::size_t nodes = 0;
  OK(cuGraphGetNodes(graph, nullptr, &nodes));
  note_unsigned("nodes", nodes);
  scene.model.fill(to, extent, 2);
  scene.conclude(result);
}

void map_and_watch(Scene& scene, Address block) {
  map_block(block);
  scene.model.watch(Label::kDevice, block, kGranule);
}

// A page of the host's at an address that was the GPU's, or elsewhere if the driver has kept that.
Address former_device_page(int rights, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int file = -1) {
  constexpr std::size_t kBlocks = 32;
  const Address base = reserve_blocks(kBlocks);
  map_block(base);
  unmap_block(base);
  OK(cuMemAddressFree(base, kBlocks * kGranule));
  void* page = mmap(pointer(base), kPage, rights, flags, file, 0);
  CHECK(page != MAP_FAILED);
  return address_of(page);
}

// Nothing but the copy touches the page before it returns.
template <class MakePage>
void download_into(MakePage make_page) {
  Scene scene;
  const Address from = scene.device(kPage);
  std::vector<std::uint8_t> expected(kPage);
  read_device(expected.data(), from, kPage);
  const Address page = make_page();
  note("result", cuMemcpyDtoH(pointer(page), from, kPage));
  OK(mprotect(pointer(page), kPage, kReadWrite));
  note("bytes", std::memcmp(pointer(page), expected.data(), kPage) == 0 ? "right" : "wrong");
  OK(munmap(pointer(page), kPage));
}

void on_segfault(void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = handler;
  OK(sigaction(SIGSEGV, &action, nullptr));
  end_process_after_case();
}

void open_faulting_page(int, siginfo_t* fault, void*) {
  mprotect(pointer(address_of(fault->si_addr) / kPage * kPage), kPage, kReadWrite);
}

Address from_a_host_pool(Scene& scene, std::size_t size) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
  CUmemoryPool pool = nullptr;
  CUdeviceptr block = 0;
  OK(cuMemPoolCreate(&pool, &properties));
  OK(cuMemAllocFromPoolAsync(&block, size, pool, scene.stream));
  OK(cuStreamSynchronize(scene.stream));
  return block;
}

}  // namespace

CASE(captured_fill_before_its_mapping) {
  Scene scene;
  const Address block = reserve_blocks(1);
  fill_and_mend(scene, on_device(block + 64), {kPage}, [&] { map_and_watch(scene, block); });
}

CASE(captured_fill_before_its_rights) {
  Scene scene;
  const Address block = scene.blocks("#");
  OK(set_access(block, kGranule, CU_MEM_ACCESS_FLAGS_PROT_READ));
  fill_and_mend(scene, on_device(block + 64), {kPage}, [&] { OK(set_access(block, kGranule, kAllRights)); });
}

CASE_AND_TWIN(captured_fill_with_a_gap) {
  Scene scene;
  const Address base = reserve_blocks(3);
  for (const Address block : {base, base + 2 * kGranule}) map_and_watch(scene, block);
  fill_and_mend(scene, on_device(base + 64, 2 * kGranule), {100, 2}, [&] {
    if (!faulty) map_and_watch(scene, base + kGranule);
  });
}

CASE(captured_fill_whose_rows_come_late_and_gap_never) {
  Scene scene;
  const Address base = reserve_blocks(3);
  fill_and_mend(scene, on_device(base + 64, 2 * kGranule), {100, 2}, [&] {
    for (const Address block : {base, base + 2 * kGranule}) map_and_watch(scene, block);
  });
}

// The pieces must stay between their neighbours, in an update too.
CASE(sparse_fill_between_nodes_in_an_update) {
  Scene scene;
  const Side rows = on_device(scene.blocks("#.#.#"), 2 * kGranule);
  const auto record = [&](std::uint8_t value) {
    begin_capture(scene.stream);
    for (const std::size_t row : {0, 2}) OK(cuMemsetD8Async(rows.row(row, 0), 2, 100, scene.stream));
    OK(fill_2d(rows, {100, 3}, value, 1, scene.stream));
    for (const std::size_t row : {0, 2}) OK(cuMemsetD8Async(rows.row(row, 0), 4, 10, scene.stream));
    return end_capture(scene.stream);
  };
  scene.model.fill(rows, {100, 3}, 8);
  for (const std::size_t row : {0, 2}) scene.model.fill(on_device(rows.row(row, 0)), {10}, 4);
  CUgraphExec executable = nullptr;
  CUgraphExecUpdateResultInfo outcome{};
  CUresult result = CUDA_SUCCESS;
  for (std::uint8_t value = 6; value <= 8 && result == CUDA_SUCCESS; value += 2) {
    CUgraph graph = record(value);
    result = executable == nullptr ? cuGraphInstantiate(&executable, graph, 0)
                                   : cuGraphExecUpdate(executable, graph, &outcome);
  }
  if (result == CUDA_SUCCESS) OK(cuGraphLaunch(executable, scene.stream));
  scene.conclude(result);
}

CASE(write_only_page) {
  download_into([] { return former_device_page(PROT_WRITE); });
}

CASE(page_from_a_signal_handler) {
  on_segfault(open_faulting_page);
  download_into([] { return former_device_page(PROT_NONE); });
}

// This and the next make do with a plain page on a kernel that lacks the call.
CASE(page_from_userfaultfd) {
  constexpr int kUserModeOnly = 1;
  download_into([] {
    const Address page = former_device_page(kReadWrite);
    const auto faults = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | kUserModeOnly));
    uffdio_api api{.api = UFFD_API};
    uffdio_register range{.range = {page, kPage}, .mode = UFFDIO_REGISTER_MODE_MISSING};
    if (ioctl(faults, UFFDIO_API, &api) != 0 || ioctl(faults, UFFDIO_REGISTER, &range) != 0) return page;
    std::thread([=] {
      uffd_msg message{};
      uffdio_zeropage zeros{.range = range.range};
      if (read(faults, &message, sizeof message) > 0) ioctl(faults, UFFDIO_ZEROPAGE, &zeros);
    }).detach();
    return page;
  });
}

CASE(secret_page) {
  constexpr int kMemfdSecret = 447;
  download_into([] {
    const auto file = static_cast<int>(syscall(kMemfdSecret, 0));
    return ftruncate(file, kPage) == 0 ? former_device_page(kReadWrite, MAP_SHARED, file)
                                       : former_device_page(kReadWrite);
  });
}

CASE(sandbox_that_kills_for_probes) {
  end_process_after_case();
  download_into([] {
    const Address page = former_device_page(kReadWrite);
    std::vector<sock_filter> steps = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    for (const unsigned call :
         {SYS_process_vm_readv, SYS_process_vm_writev, SYS_ptrace, SYS_mincore, SYS_msync}) {
      steps.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1));
      steps.push_back(BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS));
    }
    steps.push_back(BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW));
    const sock_fprog filter{static_cast<unsigned short>(steps.size()), steps.data()};
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    return page;
  });
}

// The frame that switches stacks has unwind rules that point above the new one, into a closed page.
CASE(allocation_on_a_fiber) {
  constexpr std::size_t kStack = 2 * kMiB;
  static CUdeviceptr made = 0;
  static CUresult result = CUDA_ERROR_UNKNOWN;
  Scene scene;
  Address top = scene.zeroed_pageable(kStack) + kStack;
  void (*task)() = [] { result = cuMemAlloc(&made, 64); };
  asm volatile(
      "mov %%rsp, %%r12; mov %%rbp, %%r13; mov %0, %%rsp; mov %0, %%rbp; call *%1; mov %%r13, %%rbp; mov "
      "%%r12, %%rsp"
      : "+D"(top), "+S"(task)
      :
      : "rax", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "memory");
  note("result", result);
  free_device(made);
}

CASE(unregister_just_in_case) {
  Scene scene;
  const Address once_registered = scene.pageable(2 * kPage);
  OK(cuMemHostRegister(pointer(once_registered), 2 * kPage, 0));
  OK(cuMemHostUnregister(pointer(once_registered)));
  // A page that no earlier case has registered.
  static char never_registered[64];
  int failed = 0;
  for (const Address buffer : {address_of(never_registered), scene.pinned(kPage) + 8, once_registered + 8})
    failed += cuMemHostUnregister(pointer(buffer)) != CUDA_SUCCESS ? 1 : 0;
  note("failed", failed);
}

CASE_AND_TWIN(unregister_inside) {
  Scene scene;
  const Address host = scene.pageable(2 * kPage);
  OK(cuMemHostRegister(pointer(host), 2 * kPage, 0));
  note("failed", cuMemHostUnregister(pointer(host + (faulty ? kPage : 0))) != CUDA_SUCCESS);
  if (faulty) OK(cuMemHostUnregister(pointer(host)));
}

CASE_AND_TWIN(counter_reset_with_swapped_pointers) {
  Scene scene;
  const Side zero = on_host(scene.zeroed_pageable(kPage));
  const Side counter = on_device(scene.device(8));
  scene.blocking(faulty ? Copy{zero.labelled(Label::kDevice), counter.labelled(Label::kHost), {8}}
                        : Copy{counter, zero, {8}},
                 copy_1d);
}

CASE(flag_set_with_swapped_pointers) {
  Scene scene;
  const Address flag = scene.device(1);
  scene.blocking({on_device(scene.pageable(kPage)), on_host(flag), {1}}, copy_1d);
}

CASE(nine_blank_bytes_with_a_wrong_label) {
  Scene scene;
  const Address result = scene.device(9);
  scene.blocking({on_device(scene.zeroed_pageable(kPage)), on_host(result), {9}}, copy_1d);
}

CASE_AND_TWIN(download_after_a_queued_free) {
  Scene scene;
  const Address to = scene.pageable(kPage);
  const Address block = allocate_device(kPage);
  if (faulty) OK(cuMemFreeAsync(block, scene.stream));
  OK(cuStreamSynchronize(scene.stream));
  note("result", cuMemcpyDtoH(pointer(to), block, kPage));
}

// Another thread has freed the image, and been given its addresses again, before memguard has heard of
// either.
CASE(packed_copy_where_a_padded_image_was) {
  constexpr std::size_t kWidth = 528;
  constexpr std::size_t kHeight = 66;
  Scene scene;
  CUdeviceptr image = 0;
  CUdeviceptr packed = 0;
  std::size_t pitch = 0;
  OK(cuMemAllocPitch(&image, &pitch, kWidth, kHeight, 8));
  OK(unwrapped<decltype(cuMemFree)>("cuMemFree_v2")(image));
  OK(unwrapped<decltype(cuMemAlloc)>("cuMemAlloc_v2")(&packed, kWidth * kHeight));
  note("same_address", packed == image);
  const Address host = scene.pageable(kWidth * kHeight);
  note("result", cuMemcpyHtoD(packed, pointer(host), kWidth * kHeight));
  free_device(packed);
}

// A collector closes pages of the heap to see which ones are written.
CASE(host_pool_under_a_write_barrier) {
  Scene scene;
  const Address page = (from_a_host_pool(scene, 2 * kPage) + kPage - 1) / kPage * kPage;
  on_segfault(open_faulting_page);
  OK(mprotect(pointer(page), kPage, PROT_READ));
  std::memset(pointer(page), 7, 8);
  note("read", *static_cast<volatile char*>(pointer(page)));
}

CASE(host_mapping_is_the_programs_to_open) {
  static Address block = 0;
  static sigjmp_buf resume;
  CUmemAllocationProp properties = memory_of_device(0);
  properties.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
  CUmemGenericAllocationHandle handle = 0;
  block = reserve_blocks(1);
  OK(cuMemCreate(&handle, kGranule, &properties, 0));
  OK(cuMemMap(block, kGranule, 0, handle, 0));
  OK(set_access(block, kGranule, kAllRights));
  on_segfault([](int, siginfo_t*, void*) { siglongjmp(resume, 1); });
  if (sigsetjmp(resume, 1) != 0) return note("faulted", 1);
  *static_cast<volatile char*>(pointer(block)) = 7;
  note("faulted", false);
}
