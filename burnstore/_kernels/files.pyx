# Two hints about a file that is being written, for which `os` has no call.

cdef extern from "system.h" nogil:
    void bs_reserve(int descriptor, int64_t size)
    void bs_start_writeback(int descriptor, int64_t start, int64_t size)


def reserve(int descriptor, int64_t size):
    """Allocates the file's blocks in one go, which makes each write cheaper."""
    with nogil:
        bs_reserve(descriptor, size)


def start_writeback(int descriptor, int64_t start, int64_t size):
    """Sets the disk to work on a range, so that a later fsync has less to wait for."""
    with nogil:
        bs_start_writeback(descriptor, start, size)
