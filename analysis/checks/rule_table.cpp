#include "analysis/core/rules.h"

#include "analysis/checks/checks.h"
#include "analysis/core/text/text.h"

namespace memguard {
namespace {

constexpr bool kCanFix = true;
constexpr bool kNoFix = false;

using Works = EnumSet<Work>;
constexpr Works kToDriver = {Work::transfer, Work::batch, Work::node};
constexpr Works kTransfers = {Work::transfer, Work::batch, Work::node, Work::library_copy};
// Not a graph's launch, by when its blocks may rightly have changed hands.
constexpr Works kInPools = {Work::transfer, Work::batch, Work::node, Work::blas};
constexpr Works kWithBytes = {Work::transfer,     Work::batch, Work::node,
                              Work::library_copy, Work::graph, Work::blas};

// clang-format off
constexpr std::array<RuleInfo, kRuleCount> kRules = {{
    {Rule::batch_unsupported, "batch-unsupported", Action::fix, kCanFix, Severity::call_fails,
     {{{Phase::rejection, {Work::batch}, check::unsupported_batch}}},
     "A batch copy on the legacy stream or under capture, where the driver rejects it.",
     "memguard sends the entries one by one in the same stream, and keeps their source access order.",
     "cuMemcpyBatchAsync(destinations, sources, sizes, 2, &attributes, &first, 1, /*stream*/ 0);",
     "give the batch a stream of its own, and use single copies under capture"},
    {Rule::bad_pitch, "bad-pitch", Action::refuse, kNoFix, Severity::call_fails,
     {{{Phase::rejection, kTransfers, check::bad_pitch}}},
     "A copy is rejected because offset plus width exceeds the pitch, or the like for height.",
     "Rows or slices would run into each other, so the call has no single meaning.",
     "cudaMemcpy2D(device, pitch, host, /*source pitch*/ width / 4, width, height, cudaMemcpyHostToDevice);",
     "give the pitch as bytes from one row to the next, and the slice height as rows"},
    {Rule::out_of_bounds, "out-of-bounds", Action::refuse, kNoFix, Severity::corrupts_or_crashes,
     {{{Phase::bytes, kWithBytes, check::missing_bytes},
       {Phase::bytes, kWithBytes, check::outside_heap_block},
       {Phase::rejection, kToDriver, check::leaves_range},
       {Phase::rejection, {Work::library_copy}, check::leaves_variable},
       {Phase::after, {Work::cpu_access}, check::cpu_out_of_bounds}}},
     "A copy, fill or BLAS call leaves its allocation, its size overflows, or its pointer is null.",
     "Some such calls fail, and others overwrite a neighbour or crash. memguard never shortens one: only "
     "the program knows which size was meant. At the level `deep`, a block of `malloc` or `new` is an "
     "allocation too.",
     "cudaMalloc(&device, 256);\n"
     "cudaMemcpy(device, host, 16384, cudaMemcpyHostToDevice);",
     "make the pointer and the size agree with the allocation"},
    {Rule::unmapped, "unmapped", Action::refuse, kNoFix, Severity::corrupts_or_crashes,
     {{{Phase::bytes, kWithBytes, check::missing_bytes}}},
     "A byte that the call names is reserved, but not mapped.",
     "Depending on the call, the runtime rejects it, crashes, or loses its context.",
     "cuMemAddressReserve(&base, size, 0, 0, 0);\n"
     "cuMemsetD8(base, 0, size);  // before cuMemMap",
     "map the range before the call, and keep it mapped until the call has run"},
    {Rule::use_after_free, "use-after-free", Action::refuse, kNoFix, Severity::corrupts_or_crashes,
     {{{Phase::bytes, kWithBytes, check::missing_bytes},
       {Phase::bytes, kWithBytes, check::outside_heap_block},
       {Phase::rejection, kToDriver, check::leaves_range},
       {Phase::after, {Work::kernel_access}, check::kernel_access}}},
     "A call or a graph node uses memory that was freed, or lost with its context.",
     "The runtime may reject the call, or take the address for host memory and crash. A graph is judged at "
     "each launch by what its addresses hold then. At the level `deep`, blocks of `malloc` and `new` count "
     "too, and a kernel's own access to a freed tensor or allocation is reported.",
     "cudaFree(device);\n"
     "cudaMemcpy(host, device, size, cudaMemcpyDefault);",
     "keep the memory until its last use, or stop using the old pointer"},
    {Rule::block_overrun, "block-overrun", Action::report, kNoFix, Severity::corrupts_or_crashes,
     {{{Phase::before, kInPools, check::outside_block}}},
     "A copy, fill or BLAS call leaves its block, such as a tensor, and stays in the pool.",
     "To the driver a pool is one allocation, so the call succeeds, and reads or overwrites a neighbour. "
     "The verdict rests on the word of the program's allocator, so memguard only reports unless told to "
     "refuse.",
     "// target = torch.zeros(1000, device=\"cuda\")\n"
     "cudaMemcpy(target.data_ptr(), host, 1000 * sizeof(double), cudaMemcpyHostToDevice);",
     "make the pointer and the size agree with the block"},
    {Rule::block_freed, "block-freed", Action::report, kNoFix, Severity::corrupts_or_crashes,
     {{{Phase::before, kInPools, check::outside_block}}},
     "A copy, fill or BLAS call names a block that has gone back to its pool.",
     "The pool keeps the memory, so the call succeeds, and the bytes may be another block's at any moment. "
     "memguard only reports unless told to refuse.",
     "float* data = tensor.contiguous().data_ptr<float>();  // the copy is freed at once\n"
     "cudaMemcpy(host, data, size, cudaMemcpyDeviceToHost);",
     "keep the tensor or array that owns the block until the last use of its pointer"},
    {Rule::wrong_direction, "wrong-direction", Action::fix, kCanFix, Severity::wrong_data,
     {{{Phase::rejection, kToDriver, check::wrong_label}}},
     "An upload is labelled download, or the reverse, and the driver rejects it.",
     "memguard follows the pointers, but only when the source may hold data and the destination has none to "
     "lose: an upload into an allocation that nothing has written, or a download from one that something "
     "has, into more than 8 host bytes that all have the same value. A call site keeps its first verdict.",
     "cudaMemcpy(host, device, size, cudaMemcpyHostToDevice);",
     "correct the direction, or use the default kind, and check the call's result"},
    {Rule::swapped_arguments, "swapped-arguments", Action::refuse, kCanFix, Severity::wrong_data,
     {{{Phase::rejection, kToDriver, check::wrong_label}}},
     "The label and the pointers of a rejected copy disagree, and the pointers may be the ones that are "
     "swapped.",
     "A wrong label and swapped pointers are the same call, and following the pointers of a swapped call "
     "destroys data. With the action `fix`, memguard follows the pointers all the same.",
     "cudaMalloc(&device, size);\n"
     "cudaMemcpy(input, device, size, cudaMemcpyHostToDevice);  // meant (device, input)",
     "put the destination first and the source second, and make the direction match them"},
    {Rule::wrong_memory, "wrong-memory", Action::refuse, kCanFix, Severity::call_fails,
     {{{Phase::rejection, kToDriver, check::wrong_label}}},
     "A rejected call names the device where the pointer is host memory.",
     "Often the call was given the address of a device pointer. With the action `fix`, memguard treats the "
     "pointer as host memory, but never writes into a slot that holds a device pointer.",
     "cudaMemcpy(&device, host, size, cudaMemcpyHostToDevice);  // meant device, not &device",
     "pass the device pointer itself, or use a call that is meant for host memory"},
    {Rule::split_registration, "split-registration", Action::fix, kCanFix, Severity::call_fails,
     {{{Phase::rejection, kToDriver, check::split_registration}}},
     "A host range starts in one registration and runs into another, or into readable pageable memory.",
     "The runtime looks only at the registration in which a copy starts. memguard cuts the copy at each "
     "registration's edge. It refuses a write into the pageable part, which may be an overrun.",
     "cudaHostRegister(buffer, 4096, 0);\n"
     "cudaMemcpy(device, buffer, 16384, cudaMemcpyHostToDevice);",
     "register the whole buffer in one call, or cut the copy at each registration's edge"},
    {Rule::stale_registration, "stale-registration", Action::fix, kCanFix, Severity::wrong_data,
     {{{Phase::before, kToDriver, check::stale_registration}}},
     "A copy uses registered host memory that has since been unmapped.",
     "The driver keeps the pages that were registered, and copies from or to those, whatever is mapped at "
     "their addresses now. memguard follows `munmap`, `mremap` and a fixed `mmap`, and moves the bytes that "
     "are there now, as for pageable memory. Unmapping alone is no finding. At the level `deep`, `free` "
     "counts as an unmap.",
     "cudaHostRegister(frame, size, 0);\n"
     "munmap(frame, size);\n"
     "frame = mmap(nullptr, size, rights, MAP_SHARED, next, 0);  // the same address\n"
     "cudaMemcpy(device, frame, size, cudaMemcpyHostToDevice);",
     "unregister the memory before unmapping it"},
    {Rule::pitch_ignored, "pitch-ignored", Action::report, kCanFix, Severity::wrong_data,
     {{{Phase::before, kToDriver, check::ignored_pitch}}},
     "A linear copy of exactly width x height bytes at the base of a padded, pitched allocation.",
     "The copy succeeds, but mixes padding into the data and misses the last rows. With the action `fix`, "
     "memguard sends it as a 2D copy.",
     "cudaMallocPitch(&device, &pitch, 528, 66);  // pitch is 1024\n"
     "cudaMemcpy(host, device, 528 * 66, cudaMemcpyDeviceToHost);",
     "use a 2D copy with the allocation's pitch"},
    {Rule::overlap, "overlap", Action::fix, kCanFix, Severity::wrong_data,
     {{{Phase::before, kToDriver, check::overlap}}},
     "Source and destination bytes intersect. Equal ranges and interleaved rows do not count.",
     "The runtime accepts such a copy, and from a few MiB on delivers wrong bytes. memguard gives the "
     "result of `memmove`, through a bounded scratch buffer.",
     "cudaMemcpy(device + 256, device, 8 << 20, cudaMemcpyDeviceToDevice);", "copy through a second buffer"},
    {Rule::ipc_orphan, "ipc-orphan", Action::report, kNoFix, Severity::wrong_data,
     {{{Phase::before, kToDriver, check::orphaned_import}}},
     "Imported memory whose exporter has freed it or exited.",
     "The copy may still succeed, but its result is undefined. memguard reads the exporter's table to name "
     "the process and the place of the free.",
     "// process A: cudaIpcGetMemHandle(&handle, device); ... cudaFree(device);\n"
     "// process B: cudaIpcOpenMemHandle(&imported, handle, flags); ... cudaMemcpy(host, imported, ...);",
     "make the exporter wait until every importer has closed its handle"},
    {Rule::peer_unreachable, "peer-unreachable", Action::fix, kCanFix, Severity::corrupts_or_crashes,
     {{{Phase::before, kToDriver, check::staging_asked_for},
       {Phase::rejection, kToDriver, check::peer_unreachable}}},
     "A copy between devices that the runtime will not stage itself.",
     "Neither device may reach the other's memory: mappings without peer rights, or a HIP 2D or 3D copy "
     "without peer access. memguard sends the bytes through pinned host memory.",
     "// no peer access between devices 0 and 1\n"
     "hipMemcpy2D(on_device_1, pitch, on_device_0, pitch, width, height, hipMemcpyDeviceToDevice);",
     "grant both devices access, or copy through the host"},
    {Rule::no_access, "no-access", Action::refuse, kNoFix, Severity::corrupts_or_crashes,
     {{{Phase::bytes, kWithBytes, check::missing_bytes},
       {Phase::rejection, kToDriver, check::no_right_here}}},
     "Memory is mapped, but without the right that the call needs.",
     "A new mapping has no rights until they are set. memguard never widens them.",
     "cuMemMap(base, size, 0, handle, 0);\n"
     "cuMemcpyHtoD(base, host, size);  // before cuMemSetAccess",
     "set the access rights for this device after mapping"},
    {Rule::sparse_span, "sparse-span", Action::fix, kCanFix, Severity::call_fails,
     {{{Phase::before, kToDriver, check::base_taken_for_host},
       {Phase::rejection, kToDriver, check::sparse_span}}},
     "Every byte of a 2D or 3D copy or fill is mapped, but the runtime rejects its span or base pointer.",
     "CUDA wants all bytes from the base pointer to the end of the last row mapped, those between the rows "
     "too. HIP wants them in one mapping. memguard sends the same rows in the fewest legal pieces, or by "
     "one kernel.",
     "// blocks 0 and 2 of the reservation are mapped, block 1 is not\n"
     "cudaMemcpy2D(host, 1, base, 2 * block, 1, 2, cudaMemcpyDeviceToHost);",
     "copy each mapped run by itself"},
    {Rule::host_access, "host-access", Action::fix, kCanFix, Severity::corrupts_or_crashes,
     {{{Phase::before, {Work::cpu_access}, check::cpu_on_device}}},
     "The CPU reads or writes device memory.",
     "Device addresses are not mapped for the CPU, so the access is a segmentation fault. memguard fetches "
     "the bytes, lets the instruction run, and writes back what changed.",
     "cudaMalloc(&values, 6 * sizeof(float));\n"
     "values[0] = 1.0f;",
     "copy the data with a copy call, or allocate it as managed or pinned memory"},
    {Rule::bad_free, "bad-free", Action::refuse, kNoFix, Severity::call_fails,
     {{{Phase::before, {Work::free}, check::second_free},
       {Phase::after, {Work::free}, check::rejected_free}}},
     "A free, unregister or release is rejected: double, interior or mismatched.",
     "memguard names the range that the pointer belongs to, and where it was made and ended. Freeing a null "
     "pointer, and unregistering memory that was never registered, are harmless habits and no finding.",
     "cudaMalloc(&device, size);\n"
     "cudaDeviceReset();\n"
     "cudaFree(device);",
     "free each allocation once, by its first address, with the call that matches its allocator"},
    {Rule::bad_mapping, "bad-mapping", Action::refuse, kNoFix, Severity::call_fails,
     {{{Phase::before, {Work::mapping}, check::second_unmap},
       {Phase::after, {Work::mapping}, check::rejected_mapping}}},
     "A map, unmap, set-access or IPC export is rejected.",
     "memguard names the broken condition, and an earlier failed call if that is the cause. Libraries try "
     "an export to learn whether it works, so a rejected one is a finding only for a mapping, or for memory "
     "that has ended.",
     "cuMemCreate(&handle, size, &properties, 0);  // out of memory, not checked\n"
     "cuMemMap(base, size, 0, handle, 0);",
     "map whole handles into free parts of a reservation, and check each call's result"},
    {Rule::stale_argument, "stale-argument", Action::report, kNoFix, Severity::corrupts_or_crashes,
     {{{Phase::bytes, {Work::launch, Work::graph}, check::stale_argument}}},
     "A kernel is given freed or unmapped memory, or a graph is replayed after a block of its capture has "
     "ended.",
     "While the pages are still mapped, the kernel reads or overwrites what lies there now; afterwards it "
     "kills its context. memguard cannot see whether the kernel uses the pointer, so it only reports. With "
     "the action `refuse`, the launch fails and the context lives.",
     "cudaFree(cache);\n"
     "attend<<<blocks, threads>>>(out, cache);",
     "keep the memory until its last launch, or pass null for what the kernel does not use"},
    {Rule::stream_race, "stream-race", Action::fix, kCanFix, Severity::wrong_data,
     {{{Phase::before, {Work::queued}, check::hazard}}},
     "Two streams use the same bytes, one of them to write, and nothing orders them.",
     "The result depends on which stream is ahead. memguard waits on the host until the earlier work is "
     "done, and then forwards the call: the program gets the order in which it made its calls.",
     "cudaMemcpyAsync(weights, host, size, cudaMemcpyHostToDevice, side);\n"
     "multiply<<<blocks, threads, 0, compute>>>(out, weights);",
     "record an event after the earlier work, and give it to cudaStreamWaitEvent on the later stream"},
    {Rule::ended_in_use, "ended-in-use", Action::fix, kCanFix, Severity::corrupts_or_crashes,
     {{{Phase::before, {Work::queued}, check::hazard}}},
     "Memory is unmapped, freed or reused while queued work still uses it.",
     "An unmap waits for nothing, and a stream-ordered free or a caching allocator only for one stream. "
     "memguard waits on the host until the queued work is done, and then forwards the call.",
     "cudaMemcpyAsync(out, segment, size, cudaMemcpyDeviceToDevice, stream);\n"
     "cuMemUnmap(segment, size);",
     "make the stream that frees wait for the one that uses the memory, with an event and "
     "cudaStreamWaitEvent"},
    {Rule::host_race, "host-race", Action::report, kCanFix, Severity::wrong_data,
     {{{Phase::before, {Work::queued}, check::hazard}}},
     "The CPU touches pinned bytes under a queued copy.",
     "An asynchronous copy uses pinned memory when it runs, not when it is called. `standard` samples a few "
     "bytes of an upload, and so learns of a change only afterwards; from then on, uploads from that "
     "allocation finish before they return. At `deep` the default is `fix`: a write under an upload, or any "
     "access under a download, waits for the copy.",
     "cudaMemcpyAsync(first, staging, size, cudaMemcpyHostToDevice, stream);\n"
     "memcpy(staging, next, size);",
     "record an event after the copy, and synchronise with it before the CPU uses the buffer"},
    {Rule::not_captured, "not-captured", Action::report, kNoFix, Severity::wrong_data,
     {{{Phase::before, {Work::queued}, check::hazard}}},
     "During a capture, its thread gives the legacy stream work on memory that a node of the capture may "
     "write.",
     "Such work runs at once, before the node has ever run, and is missing from every replay. Most often a "
     "launch names no stream.",
     "cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);\n"
     "project<<<blocks, threads, 0, stream>>>(hidden, input);\n"
     "advance<<<blocks, threads>>>(state, hidden);",
     "give this work the stream that is being captured"},
    {Rule::kernel_overrun, "kernel-overrun", Action::report, kNoFix, Severity::corrupts_or_crashes,
     {{{Phase::after, {Work::kernel_access}, check::kernel_access}}},
     "At the level `deep`: a kernel reads or writes outside the tensors and allocations that it was given.",
     "Inside a pool such an access hits a neighbour, and nothing fails. Most often a mask or a bounds check "
     "is missing, an index is -1, or a 32-bit offset has wrapped.",
     "cudaMalloc(&values, 1000 * sizeof(float));\n"
     "scale<<<4, 256>>>(values);  // 1,024 threads, and no bounds check",
     "check the kernel's indices and masks against the size of that argument"},
    {Rule::uninitialised_read, "uninitialised-read", Action::report, kNoFix, Severity::wrong_data,
     {{{Phase::after, {Work::kernel_access}, check::kernel_access}}},
     "At the level `deep`: a kernel reads bytes that nothing has written.",
     "New memory holds whatever was there before, which is often zero in a test and a NaN in production. "
     "memguard fills it with a NaN of its own. A kernel that only copies such bytes is not blamed.",
     "gradient = torch.empty(4, 1024, device=\"cuda\")\n"
     "weights -= gradient",
     "write all of it first, as torch.zeros or cudaMemset do, or mask the load"},
    {Rule::driver_error, "driver-error", Action::report, kNoFix, Severity::call_fails,
     {{{Phase::after, kTransfers, check::driver_error},
       {Phase::after, {Work::cpu_access, Work::unseen_copy, Work::gpu_fault}, check::driver_error}}},
     "Any other failed copy, and the first fault that kills a GPU context.",
     "memguard adds what it knows of both ends. For a GPU fault it names the launch with its line, or lists "
     "those that fit, and says what lies at the fault's address.",
     "cuMemUnmap(cache, size);\n"
     "read_cache<<<blocks, threads>>>(cache);  // error 700 at the next synchronisation",
     "start from the error code and the ranges shown"},
}};
// clang-format on

constexpr bool rows_follow_the_enum() {
  for (size_t i = 0; i < kRules.size(); ++i) {
    if (static_cast<size_t>(kRules[i].rule) != i) return false;
  }
  return true;
}
static_assert(rows_follow_the_enum());

struct PhaseChecks {
  std::array<Check, kRuleCount> checks;
  size_t count = 0;
};

PhaseChecks gather(Phase phase) {
  PhaseChecks found{};
  for (const RuleInfo& row : kRules) {
    for (const Check& check : row.checks) {
      const auto last = found.checks.begin() + static_cast<ptrdiff_t>(found.count);
      if (check.phase == phase && check != Check{} && std::find(found.checks.begin(), last, check) == last)
        found.checks.at(found.count++) = check;
    }
  }
  return found;
}

}  // namespace

const std::array<RuleInfo, kRuleCount>& all_rules() { return kRules; }

std::span<const Check> checks_of(Phase phase) {
  static const std::array kPhases = {gather(Phase::bytes), gather(Phase::before), gather(Phase::rejection),
                                     gather(Phase::after)};
  const PhaseChecks& found = kPhases[static_cast<size_t>(phase)];
  return std::span(found.checks).first(found.count);
}

std::vector<std::string_view> rule_names() {
  std::vector<std::string_view> names;
  names.reserve(kRules.size());
  for (const RuleInfo& row : kRules) names.push_back(row.name);
  return names;
}

std::optional<Rule> rule_named(std::string_view name) {
  const std::string wanted = folded(name);
  for (const RuleInfo& row : kRules) {
    if (row.name == wanted) return row.rule;
  }
  return std::nullopt;
}

}  // namespace memguard
