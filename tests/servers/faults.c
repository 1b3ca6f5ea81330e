// Loaded into the daemon with LD_PRELOAD, this fills its disk, slows its syncs and moves its clock.
// The test sets these three numbers, while it runs, in the file that FAULTS names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile struct {
    int64_t write_error, clock_seconds, sync_micros;
} *faults;
static int (*real_clock)(clockid_t, struct timespec *);

__attribute__((constructor)) static void start(void) {
    real_clock = dlsym(RTLD_NEXT, "clock_gettime");
    faults = mmap(NULL, sizeof *faults, PROT_READ, MAP_SHARED, open(getenv("FAULTS"), O_RDONLY | O_CLOEXEC), 0);
}

// The store and the audit's head are written with this call alone.
ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
    int error = (int)faults->write_error;
    if (!error) return syscall(SYS_pwrite64, file, bytes, length, offset);
    errno = error;
    return -1;
}

ssize_t pwrite(int file, const void *bytes, size_t length, off_t offset) { return pwrite64(file, bytes, length, offset); }

int fdatasync(int file) {
    if (faults->sync_micros) usleep((useconds_t)faults->sync_micros);
    return (int)syscall(SYS_fdatasync, file);
}

int fsync(int file) { return fdatasync(file); }

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = real_clock(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += faults->clock_seconds;
    return result;
}
