/* Aligned memory, and hints to Linux about memory and files. A hint that fails loses nothing. */
#ifndef BURNSTORE_SYSTEM_H
#define BURNSTORE_SYSTEM_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#if defined(__linux__)
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#define BS_HUGE_PAGE ((size_t)2 << 20)
#define bs_use_huge_pages(at, size) ((void)madvise(at, size, MADV_HUGEPAGE))
/* Not posix_fallocate, which writes to every block where the file system cannot reserve. */
#define bs_reserve(file, size) ((void)fallocate(file, FALLOC_FL_KEEP_SIZE, 0, size))
#define bs_start_writeback(file, start, size) \
    ((void)sync_file_range(file, start, size, SYNC_FILE_RANGE_WRITE))
#define bs_sync_file_system(file) (syncfs(file) == 0)
#else
#define BS_HUGE_PAGE SIZE_MAX
#define bs_use_huge_pages(at, size) ((void)0)
#define bs_reserve(file, size) ((void)0)
#define bs_start_writeback(file, start, size) ((void)0)
#define bs_sync_file_system(file) 0
#endif

#if defined(_WIN32)
#include <malloc.h>
#define bs_allocate(size) _aligned_malloc((size) ? (size) : 1, 64)
#define bs_free _aligned_free
#else
static inline void *bs_allocate(size_t size) {
    void *memory;
    size_t alignment = size >= BS_HUGE_PAGE ? BS_HUGE_PAGE : 64;
    if (posix_memalign(&memory, alignment, size ? size : 1)) return NULL;
    /* Page faults are most of the cost of loading. The tail keeps small pages, to waste nothing. */
    if (alignment == BS_HUGE_PAGE) bs_use_huge_pages(memory, size & ~(alignment - 1));
    return memory;
}
#define bs_free free
#endif

#endif
