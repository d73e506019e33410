cpdef bint _has_memory_hooks()
cpdef get_memory_hooks()
