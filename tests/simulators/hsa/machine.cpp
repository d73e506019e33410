// What the machine says about itself: agents, instruction set and memory pools.
#include "tests/simulators/hsa/machine.h"

#include <hsa/hsa_ext_amd.h>

#include <array>
#include <bit>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "tests/simulators/hsa/address_space.h"

namespace hsa_standin {

PeerPath peer_path() {
  static const PeerPath path = [] {
    const char* setting = std::getenv("HSA_STANDIN_PEER");
    const std::string value = setting ? setting : "on";
    if (value == "on") return PeerPath::kOn;
    if (value == "off") return PeerPath::kOff;
    if (value == "corrupt") return PeerPath::kCorrupt;
    unsupported("HSA_STANDIN_PEER=" + value + " (use on, off or corrupt)");
  }();
  return path;
}

void fault(Agent gpu, uintptr_t address, const char* reason) {
  std::fprintf(stderr, "hsa stand-in: GPU fault on device %" PRIu64 " at %#" PRIxPTR ": %s\n",
               gpu - kFirstGpu, address, reason);
  std::abort();
}

void unsupported(const std::string& what) {
  std::fprintf(stderr, "hsa stand-in: not modelled: %s\n", what.c_str());
  std::_Exit(EXIT_FAILURE);
}

namespace {

constexpr char kIsa[] = "amdgcn-amd-amdhsa--gfx906:sramecc-:xnack-";
constexpr size_t kMemorySize = size_t{8} << 30;
constexpr uint64_t kClockHz = 1'000'000'000;

// Attributes newer than the oldest headers that this builds with.
constexpr int kSystemHasVirtualMemory = 0x205;
constexpr int kAgentFreeMemory = 0xA015;
constexpr int kAgentClockHz = 0xA016;
constexpr int kAgentCopyEngines = 0xA10A;
constexpr int kAgentMemoryProperties = 0xA114;
constexpr int kPoolRecommendedGranule = 18;

hsa_status_t answer_text(void* out, std::string_view text) {
  static_cast<char*>(out)[text.copy(static_cast<char*>(out), text.size())] = '\0';
  return HSA_STATUS_SUCCESS;
}

hsa_amd_memory_pool_access_t access_of(Agent agent, Pool pool) {
  if (agent == pool.owner) return HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT;
  // The CPU never sees device memory, as on a card without a large BAR.
  const bool has_path = pool.owner == kCpu || (agent != kCpu && peer_path() != PeerPath::kOff);
  return has_path ? HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT
                  : HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED;
}

uint32_t flags_of(Pool pool) {
  if (pool.kind == Pool::kCoarse) return HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
  return HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED |
         (pool.kind == Pool::kKernelArguments ? HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT : 0);
}

}  // namespace
}  // namespace hsa_standin

using namespace hsa_standin;

hsa_status_t hsa_init() {
  peer_path();
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void* out) {
  switch (static_cast<int>(attribute)) {
    case HSA_SYSTEM_INFO_TIMESTAMP:
    case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY:
      return answer(out, kClockHz);
    default:
      return answer(out, static_cast<int>(attribute) == kSystemHasVirtualMemory);
  }
}

hsa_status_t hsa_system_get_major_extension_table(uint16_t, uint16_t, size_t size, void* table) {
  std::memset(table, 0, size);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void*), void* data) {
  hsa_status_t status = HSA_STATUS_SUCCESS;
  for (Agent agent = kCpu; agent <= kLastGpu && status == HSA_STATUS_SUCCESS; ++agent) {
    status = visit({agent}, data);
  }
  return status;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void* out) {
  switch (static_cast<int>(attribute)) {
    case HSA_AGENT_INFO_DEVICE:
      return answer(out, agent.handle == kCpu ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    case HSA_AGENT_INFO_NAME:
      return answer_text(out, "gfx906");
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
      return answer_text(out, "simulated GPU");
    case HSA_AMD_AGENT_INFO_UUID:
      return answer_text(out, "GPU-000000000000000" + std::to_string(agent.handle));
    case HSA_AMD_AGENT_INFO_BDFID:
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID:
      return answer(out, static_cast<uint32_t>(agent.handle));
    case HSA_AGENT_INFO_PROFILE:
      return answer(out, HSA_PROFILE_BASE);
    case HSA_AGENT_INFO_VERSION_MAJOR:
    case HSA_AGENT_INFO_VERSION_MINOR:
      return answer(out, uint16_t{1});
    case HSA_AGENT_INFO_EXTENSIONS:
      // The runtime takes its pitch alignment from the image support, so claim that.
      return answer(out, std::array<uint8_t, 128>{1 << HSA_EXTENSION_IMAGES});
    case HSA_EXT_AGENT_INFO_IMAGE_2D_MAX_ELEMENTS:
      return answer(out, std::array<uint32_t, 2>{16384, 16384});
    case HSA_EXT_AGENT_INFO_IMAGE_3D_MAX_ELEMENTS:
      return answer(out, std::array<uint32_t, 3>{16384, 16384, 8192});
    case HSA_AGENT_INFO_CACHE_SIZE:
      return answer(out, std::array<uint32_t, 4>{16 << 10, 4 << 20});
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
      return answer(out, std::array<uint16_t, 3>{1024, 1024, 1024});
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE:
      return answer(out, uint32_t{1024});
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE:
      return answer(out, uint32_t{4096});
    case HSA_AMD_AGENT_INFO_HDP_FLUSH:
      return answer(out, hsa_amd_hdp_flush_t{});
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES:
    case HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS:
      return answer(out, false);
    case kAgentFreeMemory: {
      const auto lock = AddressSpace::lock();
      return answer(out, kMemorySize - AddressSpace::get().bytes_owned_by(agent.handle));
    }
    case kAgentClockHz:
      return answer(out, kClockHz);
    case kAgentCopyEngines:
      return answer(out, uint32_t{2});
    case kAgentMemoryProperties:
      return answer(out, uint64_t{0});
    default:
      // The rest are 32-bit counts and widths (lanes, compute units, cache line) that no copy depends on.
      return answer(out, uint32_t{64});
  }
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t, hsa_status_t (*visit)(hsa_isa_t, void*), void* data) {
  return visit({1}, data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t, hsa_isa_info_t attribute, void* out) {
  if (attribute == HSA_ISA_INFO_NAME_LENGTH) return answer(out, uint32_t{sizeof kIsa});
  return attribute == HSA_ISA_INFO_NAME ? answer(out, kIsa) : HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent,
                                                hsa_status_t (*visit)(hsa_amd_memory_pool_t, void*),
                                                void* data) {
  const Pool::Kind special = agent.handle == kCpu ? Pool::kKernelArguments : Pool::kGroup;
  for (const Pool::Kind kind : {Pool::kCoarse, Pool::kFine, special}) {
    const Pool pool{static_cast<uint32_t>(agent.handle), kind};
    if (const hsa_status_t status = visit(std::bit_cast<hsa_amd_memory_pool_t>(pool), data)) return status;
  }
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t handle, hsa_amd_memory_pool_info_t attribute,
                                          void* out) {
  const auto pool = std::bit_cast<Pool>(handle);
  switch (static_cast<int>(attribute)) {
    case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
      return answer(out, pool.kind == Pool::kGroup ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:
      return answer(out, flags_of(pool));
    case HSA_AMD_MEMORY_POOL_INFO_SIZE:
      return answer(out, pool.kind == Pool::kGroup ? size_t{64 << 10} : kMemorySize);
    case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE:
    case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALIGNMENT:
    case kPoolRecommendedGranule:
      return answer(out, kPage);
    default:
      return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  }
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t attribute, void* out) {
  switch (attribute) {
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS:
      return answer(out, access_of(agent.handle, std::bit_cast<Pool>(pool)));
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS:
      return answer(out, uint32_t{1});
    default:
      return answer(out, hsa_amd_memory_pool_link_info_t{.atomic_support_32bit = true,
                                                         .atomic_support_64bit = true,
                                                         .link_type = HSA_AMD_LINK_INFO_TYPE_PCIE,
                                                         .numa_distance = 20});
  }
}
