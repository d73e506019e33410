current = 0x5000

cdef intptr_t get_current_stream_ptr() except? -1:
    return current
