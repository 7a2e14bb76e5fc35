/* Preloaded into a node, this makes every sync take DELAY more microseconds, as on a slower disk. */
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int file) { usleep(DELAY); return syscall(SYS_fdatasync, file); }
int fsync(int file) { usleep(DELAY); return syscall(SYS_fsync, file); }
