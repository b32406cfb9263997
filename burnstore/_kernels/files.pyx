# Calls about a file that is being written, which `os` lacks.

cdef extern from "system.h" nogil:
    void bs_reserve(int descriptor, int64_t size)
    void bs_start_writeback(int descriptor, int64_t start, int64_t size)
    bint bs_sync_file_system(int descriptor)


def reserve(int descriptor, int64_t size):
    """Allocates the file's blocks in one go, which makes each write cheaper."""
    with nogil:
        bs_reserve(descriptor, size)


def start_writeback(int descriptor, int64_t start, int64_t size):
    """Sets the disk to work on a range, so that a later fsync has less to wait for."""
    with nogil:
        bs_start_writeback(descriptor, start, size)


def sync_file_system(int descriptor):
    """Waits until all of the file's file system is written. False if that fails in any way."""
    cdef bint is_synced
    with nogil:
        is_synced = bs_sync_file_system(descriptor)
    return is_synced
