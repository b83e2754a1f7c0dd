// Opening and describing files, and file systems.
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdio>

#include "syscall/kind.h"

namespace sonde::decode {
namespace {

constexpr uint64_t kUnnamedFile = O_TMPFILE & ~O_DIRECTORY;

void put_file_mode(Printer& out, uint64_t mode) {
  static const Names kBits{NAMED_IN(S_IFMT, S_IFREG),
                           NAMED_IN(S_IFMT, S_IFDIR),
                           NAMED_IN(S_IFMT, S_IFLNK),
                           NAMED_IN(S_IFMT, S_IFCHR),
                           NAMED_IN(S_IFMT, S_IFBLK),
                           NAMED_IN(S_IFMT, S_IFIFO),
                           NAMED_IN(S_IFMT, S_IFSOCK),
                           NAMED(S_ISUID),
                           NAMED(S_ISGID),
                           NAMED(S_ISVTX)};
  if (const uint64_t high = mode & 0177000; high != 0) {
    put_flags(out, kBits, high);
    out.put("|");
  }
  out.print("0{:02o}", mode & 0777);
}

void put_device(Printer& out, uint64_t device) {
  out.put("makedev(");
  out.values.put_hex(major(device));
  out.put(", ");
  out.values.put_hex(minor(device));
  out.put(")");
}

bool is_device(uint64_t mode) { return S_ISCHR(mode) || S_ISBLK(mode); }

void put_stat(Printer& out, const struct stat& status) {
  out.put("{st_mode=");
  put_file_mode(out, status.st_mode);
  out.put(is_device(status.st_mode) ? ", st_rdev=" : ", st_size=");
  if (is_device(status.st_mode))
    put_device(out, status.st_rdev);
  else
    out.values.put_digits(status.st_size);
  out.put(", ...}");
}

// The mode is an argument only where the call may make a file.
Kind mode_if_creating(size_t flags_argument, const Kind& mode) {
  return {[=, &mode](Printer& out, uint64_t word) {
            if ((out.call.arguments[flags_argument] & (O_CREAT | kUnnamedFile)) != 0) mode.print(out, word);
          },
          {},
          2,
          false};
}

void add_opening_kinds(Kinds& kinds) {
  const Names status{
      NAMED(O_CREAT),     NAMED(O_EXCL),    NAMED(O_NOCTTY),  NAMED(O_TRUNC),  NAMED(O_APPEND),
      NAMED(O_NONBLOCK),  NAMED(O_SYNC),    NAMED(O_DSYNC),   NAMED(O_DIRECT), {0100000, "O_LARGEFILE"},
      NAMED(O_NOFOLLOW),  NAMED(O_NOATIME), NAMED(O_CLOEXEC), NAMED(O_PATH),   NAMED(O_TMPFILE),
      NAMED(O_DIRECTORY), NAMED(FASYNC)};
  Names opening{NAMED_IN(O_ACCMODE, O_RDONLY), NAMED_IN(O_ACCMODE, O_WRONLY), NAMED_IN(O_ACCMODE, O_RDWR),
                NAMED_IN(O_ACCMODE, O_ACCMODE)};
  opening.insert(opening.end(), status.begin(), status.end());
  kinds.add("open_flags", flags(opening));
  kinds.add("status_flags", flags(status));
  kinds.add("open_mode", mode_if_creating(1, kinds.get("mode")));
  kinds.add("queue_attributes", mode_if_creating(1, kinds.get("address")));
  kinds.add("openat_mode", mode_if_creating(2, kinds.get("mode")));
  kinds.add("resolve_flags", flags({{1, "RESOLVE_NO_XDEV"},
                                    {2, "RESOLVE_NO_MAGICLINKS"},
                                    {4, "RESOLVE_NO_SYMLINKS"},
                                    {8, "RESOLVE_BENEATH"},
                                    {16, "RESOLVE_IN_ROOT"},
                                    {32, "RESOLVE_CACHED"}}));
  kinds.add("open_how", kinds.structure(24, {{"flags", 0, 8, "open_flags"},
                                             {"mode", 8, 8, "mode"},
                                             {"resolve", 16, 8, "resolve_flags"}}));
  kinds.add("at_flags", flags({NAMED(AT_SYMLINK_NOFOLLOW), NAMED(AT_REMOVEDIR), NAMED(AT_SYMLINK_FOLLOW),
                               NAMED(AT_NO_AUTOMOUNT), NAMED(AT_EMPTY_PATH), NAMED(AT_RECURSIVE)}));
  kinds.add("access_mode", flags({NAMED(F_OK), NAMED(R_OK), NAMED(W_OK), NAMED(X_OK)}));
  kinds.add("access_flags", flags({NAMED(AT_SYMLINK_NOFOLLOW), NAMED(AT_EACCESS), NAMED(AT_EMPTY_PATH)}));
  kinds.add("rename_flags", flags({NAMED(RENAME_NOREPLACE), NAMED(RENAME_EXCHANGE), NAMED(RENAME_WHITEOUT)}));
  kinds.add("memfd_flags", flags({NAMED(MFD_CLOEXEC),
                                  NAMED(MFD_ALLOW_SEALING),
                                  NAMED(MFD_HUGETLB),
                                  {8, "MFD_NOEXEC_SEAL"},
                                  {16, "MFD_EXEC"}}));
  kinds.add("close_range_flags", flags({NAMED(CLOSE_RANGE_UNSHARE), NAMED(CLOSE_RANGE_CLOEXEC)}));
}

void add_status_kinds(Kinds& kinds) {
  kinds.add("file_mode", {put_file_mode, {}, 2, false});
  kinds.add("stat", pointer_to<struct stat>(put_stat));
  const auto device_after = [](size_t mode) {
    return Kind{[mode](Printer& out, uint64_t word) {
      if (is_device(out.call.arguments[mode])) put_device(out, word);
    }};
  };
  kinds.add("mknod_device", device_after(1));
  kinds.add("mknodat_device", device_after(2));
  kinds.add("statx_flags", flags({NAMED_IN(AT_STATX_SYNC_TYPE, AT_STATX_SYNC_AS_STAT),
                                  NAMED(AT_STATX_FORCE_SYNC), NAMED(AT_STATX_DONT_SYNC),
                                  NAMED(AT_SYMLINK_NOFOLLOW), NAMED(AT_NO_AUTOMOUNT), NAMED(AT_EMPTY_PATH)}));
  kinds.add("statx_mask", flags({NAMED(STATX_ALL),
                                 NAMED(STATX_BASIC_STATS),
                                 NAMED(STATX_TYPE),
                                 NAMED(STATX_MODE),
                                 NAMED(STATX_NLINK),
                                 NAMED(STATX_UID),
                                 NAMED(STATX_GID),
                                 NAMED(STATX_ATIME),
                                 NAMED(STATX_MTIME),
                                 NAMED(STATX_CTIME),
                                 NAMED(STATX_INO),
                                 NAMED(STATX_SIZE),
                                 NAMED(STATX_BLOCKS),
                                 NAMED(STATX_BTIME),
                                 NAMED(STATX_MNT_ID),
                                 NAMED(STATX_DIOALIGN),
                                 {0x4000, "STATX_MNT_ID_UNIQUE"},
                                 {0x8000, "STATX_SUBVOL"}}));
  kinds.add("statx_attributes",
            flags({NAMED(STATX_ATTR_COMPRESSED), NAMED(STATX_ATTR_IMMUTABLE), NAMED(STATX_ATTR_APPEND),
                   NAMED(STATX_ATTR_NODUMP), NAMED(STATX_ATTR_ENCRYPTED), NAMED(STATX_ATTR_AUTOMOUNT),
                   NAMED(STATX_ATTR_MOUNT_ROOT), NAMED(STATX_ATTR_VERITY), NAMED(STATX_ATTR_DAX)}));
  using Extended = struct statx;
  kinds.add("statx",
            kinds.structure(offsetof(Extended, stx_blocks),
                            {MEMBER(Extended, stx_mask, "statx_mask"),
                             MEMBER(Extended, stx_attributes, "statx_attributes"),
                             MEMBER(Extended, stx_mode, "file_mode"), MEMBER(Extended, stx_size, "size")},
                            ", ..."));

  kinds.add("file_system",
            choice({NAMED(EXT2_SUPER_MAGIC),    NAMED(TMPFS_MAGIC),           NAMED(PROC_SUPER_MAGIC),
                    NAMED(SYSFS_MAGIC),         NAMED(OVERLAYFS_SUPER_MAGIC), NAMED(XFS_SUPER_MAGIC),
                    NAMED(BTRFS_SUPER_MAGIC),   NAMED(NFS_SUPER_MAGIC),       NAMED(CGROUP_SUPER_MAGIC),
                    NAMED(CGROUP2_SUPER_MAGIC), NAMED(DEVPTS_SUPER_MAGIC),    NAMED(SELINUX_MAGIC),
                    NAMED(FUSE_SUPER_MAGIC),    NAMED(SQUASHFS_MAGIC),        NAMED(MSDOS_SUPER_MAGIC),
                    NAMED(V9FS_MAGIC),          NAMED(RAMFS_MAGIC),           NAMED(DEBUGFS_MAGIC),
                    NAMED(TRACEFS_MAGIC),       NAMED(BPF_FS_MAGIC),          NAMED(PIPEFS_MAGIC),
                    NAMED(NSFS_MAGIC)}));
  kinds.add("mounted_flags", flags({{0x20, "ST_VALID"},
                                    NAMED(ST_RDONLY),
                                    NAMED(ST_NOSUID),
                                    NAMED(ST_NODEV),
                                    NAMED(ST_NOEXEC),
                                    NAMED(ST_SYNCHRONOUS),
                                    NAMED(ST_MANDLOCK),
                                    NAMED(ST_NOATIME),
                                    NAMED(ST_NODIRATIME),
                                    NAMED(ST_RELATIME)}));
  kinds.add("fsid", {[](Printer& out, uint64_t word) {
              out.put("{val=");
              out.list(2, false,
                       [&](size_t half) { out.values.put_hex(static_cast<uint32_t>(word >> 32 * half)); });
              out.put("}");
            }});
  using System = struct statfs;
  kinds.add("statfs", kinds.structure(sizeof(System),
                                      {MEMBER(System, f_type, "file_system"), MEMBER(System, f_bsize, "size"),
                                       MEMBER(System, f_blocks, "size"), MEMBER(System, f_bfree, "size"),
                                       MEMBER(System, f_bavail, "size"), MEMBER(System, f_files, "size"),
                                       MEMBER(System, f_ffree, "size"), MEMBER(System, f_fsid, "fsid"),
                                       MEMBER(System, f_namelen, "size"), MEMBER(System, f_frsize, "size"),
                                       MEMBER(System, f_flags, "mounted_flags")}));
}

}  // namespace

void add_file_kinds(Kinds& kinds) {
  add_opening_kinds(kinds);
  add_status_kinds(kinds);
  kinds.add("whence",
            choice({NAMED(SEEK_SET), NAMED(SEEK_CUR), NAMED(SEEK_END), NAMED(SEEK_DATA), NAMED(SEEK_HOLE)}));
  kinds.add("lock_operation", flags({NAMED(LOCK_SH), NAMED(LOCK_EX), NAMED(LOCK_NB), NAMED(LOCK_UN)}));
  kinds.add("file_advice",
            choice({NAMED(POSIX_FADV_NORMAL), NAMED(POSIX_FADV_RANDOM), NAMED(POSIX_FADV_SEQUENTIAL),
                    NAMED(POSIX_FADV_WILLNEED), NAMED(POSIX_FADV_DONTNEED), NAMED(POSIX_FADV_NOREUSE)}));
  kinds.add("fallocate_mode", flags({NAMED(FALLOC_FL_KEEP_SIZE), NAMED(FALLOC_FL_PUNCH_HOLE),
                                     NAMED(FALLOC_FL_COLLAPSE_RANGE), NAMED(FALLOC_FL_ZERO_RANGE),
                                     NAMED(FALLOC_FL_INSERT_RANGE), NAMED(FALLOC_FL_UNSHARE_RANGE)}));
  kinds.add("sync_flags", flags({NAMED(SYNC_FILE_RANGE_WAIT_BEFORE), NAMED(SYNC_FILE_RANGE_WRITE),
                                 NAMED(SYNC_FILE_RANGE_WAIT_AFTER)}));
  kinds.add("splice_flags", flags({NAMED(SPLICE_F_MOVE), NAMED(SPLICE_F_NONBLOCK), NAMED(SPLICE_F_MORE),
                                   NAMED(SPLICE_F_GIFT)}));
  kinds.add("rw_flags", flags({NAMED(RWF_HIPRI), NAMED(RWF_DSYNC), NAMED(RWF_SYNC), NAMED(RWF_NOWAIT),
                               NAMED(RWF_APPEND)}));
  kinds.add("xattr_flags", flags({NAMED(XATTR_CREATE), NAMED(XATTR_REPLACE)}));
  kinds.add("inotify_flags", flags({NAMED(IN_NONBLOCK), NAMED(IN_CLOEXEC)}));
  kinds.add("inotify_mask",
            flags({NAMED(IN_ACCESS), NAMED(IN_MODIFY), NAMED(IN_ATTRIB), NAMED(IN_CLOSE_WRITE),
                   NAMED(IN_CLOSE_NOWRITE), NAMED(IN_OPEN), NAMED(IN_MOVED_FROM), NAMED(IN_MOVED_TO),
                   NAMED(IN_CREATE), NAMED(IN_DELETE), NAMED(IN_DELETE_SELF), NAMED(IN_MOVE_SELF),
                   NAMED(IN_ONLYDIR), NAMED(IN_DONT_FOLLOW), NAMED(IN_EXCL_UNLINK), NAMED(IN_MASK_ADD),
                   NAMED(IN_ONESHOT)}));
  kinds.add("mount_flags", flags({NAMED(MS_RDONLY), NAMED(MS_NOSUID), NAMED(MS_NODEV), NAMED(MS_NOEXEC),
                                  NAMED(MS_SYNCHRONOUS), NAMED(MS_REMOUNT), NAMED(MS_NOATIME),
                                  NAMED(MS_NODIRATIME), NAMED(MS_BIND), NAMED(MS_MOVE), NAMED(MS_REC),
                                  NAMED(MS_SILENT), NAMED(MS_UNBINDABLE), NAMED(MS_PRIVATE), NAMED(MS_SLAVE),
                                  NAMED(MS_SHARED), NAMED(MS_RELATIME), NAMED(MS_STRICTATIME)}));
  kinds.add("umount_flags",
            flags({NAMED(MNT_FORCE), NAMED(MNT_DETACH), NAMED(MNT_EXPIRE), NAMED(UMOUNT_NOFOLLOW)}));
}

}  // namespace sonde::decode
