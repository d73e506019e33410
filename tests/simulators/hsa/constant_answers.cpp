// Calls that the HIP runtime imports, and that need no model. Their arguments are ignored.
#include <cstdint>

constexpr uint32_t kSuccess = 0;
constexpr uint32_t kError = 0x1000;

#define ALWAYS(status, name) \
  extern "C" uint32_t name() { return status; }

// Nothing to set up or tear down. Signals and queues are kept, since late work may still name them.
ALWAYS(kSuccess, hsa_signal_destroy)
ALWAYS(kSuccess, hsa_queue_destroy)
ALWAYS(kSuccess, hsa_amd_queue_set_priority)
ALWAYS(kSuccess, hsa_amd_profiling_set_profiler_enabled)
ALWAYS(kSuccess, hsa_amd_profiling_async_copy_enable)
ALWAYS(kSuccess, hsa_amd_profiling_get_async_copy_time)
ALWAYS(kSuccess, hsa_amd_profiling_get_dispatch_time)
ALWAYS(kSuccess, hsa_code_object_reader_destroy)
ALWAYS(kSuccess, hsa_executable_destroy)
ALWAYS(kSuccess, hsa_executable_freeze)
ALWAYS(kSuccess, hsa_executable_iterate_symbols)
ALWAYS(kSuccess, hsa_executable_load_agent_code_object)

// Images, graphics, page migration and shareable handles are absent.
ALWAYS(kError, hsa_agent_extension_supported)
ALWAYS(kError, hsa_system_extension_supported)
ALWAYS(kError, hsa_status_string)
ALWAYS(kError, hsa_memory_register)
ALWAYS(kError, hsa_memory_deregister)
ALWAYS(kError, hsa_executable_agent_global_variable_define)
ALWAYS(kError, hsa_amd_coherency_set_type)
ALWAYS(kError, hsa_amd_image_create)
ALWAYS(kError, hsa_amd_interop_map_buffer)
ALWAYS(kError, hsa_amd_interop_unmap_buffer)
ALWAYS(kError, hsa_amd_queue_cu_set_mask)
ALWAYS(kError, hsa_amd_signal_value_pointer)
ALWAYS(kError, hsa_amd_svm_attributes_get)
ALWAYS(kError, hsa_amd_svm_attributes_set)
ALWAYS(kError, hsa_amd_svm_prefetch_async)
ALWAYS(kError, hsa_amd_vmem_export_shareable_handle)
ALWAYS(kError, hsa_amd_vmem_import_shareable_handle)
ALWAYS(kError, hsa_ext_image_create)
ALWAYS(kError, hsa_ext_image_create_with_layout)
ALWAYS(kError, hsa_ext_image_data_get_info)
ALWAYS(kError, hsa_ext_image_destroy)
ALWAYS(kError, hsa_ext_image_export)
ALWAYS(kError, hsa_ext_image_import)
ALWAYS(kError, hsa_ext_sampler_create)
ALWAYS(kError, hsa_ext_sampler_destroy)
