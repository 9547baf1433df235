// Preloaded, it makes file systems behave as some on clusters do. ODD_DISK lists the ways:
//
//   no-locks, local-locks   flock fails; or succeeds, as if the holder were on another host
//   no-links, no-nameless   there are no hard links or flags for rename; no O_TMPFILE
//   other-host              the host has another name
//
// Writes to files under the folder ODD_DISK_ROOT wait while ODD_DISK_ROOT.paused exists. While
// ODD_DISK_ROOT.full does, those that would grow a file fail.
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

static bool has(const char* way) {
  const char* ways = getenv("ODD_DISK");
  return ways != NULL && strstr(ways, way) != NULL;
}

static int fail(int cause) {
  errno = cause;
  return -1;
}

static bool is_switched(const char* root, const char* name) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s.%s", root, name);
  return access(path, F_OK) == 0;
}

static bool may_write(int file, off_t offset, size_t size) {
  const char* root = getenv("ODD_DISK_ROOT");
  char entry[32];
  char path[PATH_MAX] = "";
  snprintf(entry, sizeof entry, "/proc/self/fd/%d", file);
  if (root == NULL || readlink(entry, path, sizeof path - 1) < 0) return true;
  if (strncmp(path, root, strlen(root)) != 0 || path[strlen(root)] != '/') return true;
  while (is_switched(root, "paused")) usleep(5000);
  struct stat status;
  return !is_switched(root, "full") || (fstat(file, &status) == 0 && offset + (off_t)size <= status.st_size);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
ssize_t write(int file, const void* bytes, size_t size) {
  return may_write(file, lseek(file, 0, SEEK_CUR), size) ? syscall(SYS_write, file, bytes, size)
                                                         : fail(ENOSPC);
}

ssize_t pwrite64(int file, const void* bytes, size_t size, off64_t offset) {
  return may_write(file, offset, size) ? syscall(SYS_pwrite64, file, bytes, size, offset) : fail(ENOSPC);
}

ssize_t pwritev64(int file, const struct iovec* parts, int count, off64_t offset) {
  size_t size = 0;
  for (int part = 0; part < count; ++part) size += parts[part].iov_len;
  return may_write(file, offset, size) ? syscall(SYS_pwritev, file, parts, count, offset, 0) : fail(ENOSPC);
}

int flock(int file, int operation) {
  if (has("no-locks")) return fail(ENOSYS);
  return has("local-locks") ? 0 : (int)syscall(SYS_flock, file, operation);
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  return has("no-links") ? fail(EPERM) : (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
}

int link(const char* from, const char* to) { return linkat(AT_FDCWD, from, AT_FDCWD, to, 0); }

int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) {
  if (flags != 0 && has("no-links")) return fail(EINVAL);
  return (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, flags);
}

int open64(const char* path, int flags, ...) {
  const bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
  if (is_nameless && has("no-nameless")) return fail(EOPNOTSUPP);
  va_list rest;
  va_start(rest, flags);
  const int mode = is_nameless || (flags & O_CREAT) != 0 ? va_arg(rest, int) : 0;
  va_end(rest);
  return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int gethostname(char* name, size_t size) {
  struct utsname system;
  uname(&system);
  snprintf(name, size, "%s", has("other-host") ? "login" : system.nodename);
  return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
