from cupy.cuda cimport memory_hook, stream

cdef hooks():
    return memory_hook.get_memory_hooks().values() if memory_hook._has_memory_hooks() else ()

def malloc(address, size):
    stream.get_current_stream_ptr()
    for hook in hooks():
        hook.malloc_preprocess(device_id=0, size=size, mem_size=size + 96)
        hook.alloc_preprocess(device_id=0, mem_size=size + 96)
        hook.alloc_postprocess(device_id=0, mem_size=size + 96, mem_ptr=address)
        hook.malloc_postprocess(device_id=0, size=size, mem_size=size + 96, mem_ptr=address, pmem_id=1)
    return address

def free(address):
    for hook in hooks():
        hook.free_preprocess(device_id=0, mem_size=512, mem_ptr=address, pmem_id=1)
        hook.free_postprocess(device_id=0, mem_size=512, mem_ptr=address, pmem_id=1)
