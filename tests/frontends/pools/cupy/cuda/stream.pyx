cdef intptr_t get_current_stream_ptr() except? -1:
    return 0x5000
