# These modules stand in for CuPy's pool, with the names and calls that memguard relies on. Like CuPy's they are
# compiled by Cython.
import collections
import threading

cdef object per_thread = threading.local()

cpdef bint _has_memory_hooks():
    return hasattr(per_thread, "hooks")

cpdef get_memory_hooks():
    return per_thread.__dict__.setdefault("hooks", collections.OrderedDict())
