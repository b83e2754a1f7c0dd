#include "engine/bpf/descriptor_walk.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>

#include "ir/library.h"
#include "ir/records/records.h"

namespace sonde::bpf {
namespace {

using ir::Condition;
using ir::Int;
using ir::Label;

constexpr int64_t kDeepestPath = 512;
constexpr int kMinorBits = 20;

class Walk {
 public:
  Walk(ir::Builder& builder, KernelLayout& layout)
      : builder_(builder), layout_(layout), done_(builder.label()) {}

  void write(Int number) {
    const Int context = field(builder_.input(ir::Input::task), "task_struct", "fs");
    const Int file = builder_.variable(0);
    const Int path = builder_.variable(context + layout_.offset("fs_struct", "pwd"));
    builder_.when(number, Condition::not_equal, AT_FDCWD, [&] {
      const Int table =
          field(field(builder_.input(ir::Input::task), "task_struct", "files"), "files_struct", "fdt");
      builder_.branch(number, Condition::not_below, field(table, "fdtable", "max_fds", 4), done_);
      builder_.set(file, builder_.read(field(table, "fdtable", "fd") + number * 8, 8, done_));
      builder_.branch(file, Condition::equal, 0, done_);
      builder_.set(path, file + layout_.offset("file", "f_path"));
    });
    const Int entry = field(path, "path", "dentry");
    const Int inode = field(entry, "dentry", "d_inode");
    const Int magic = field(field(inode, "inode", "i_sb"), "super_block", "s_magic");
    const Int device = field(inode, "inode", "i_rdev", 4);
    const Int is_deleted = builder_.test(field(entry, "dentry", "d_hash.pprev"), Condition::equal, 0) &
                           builder_.test(field(entry, "dentry", "d_parent"), Condition::not_equal, entry);
    ir::add_chunk(builder_, ir::extend(number, 32, false) + chunk::kDescriptor,
                  {field(inode, "inode", "i_mode", 2), field(inode, "inode", "i_ino"), magic,
                   device >> kMinorBits, ir::extend(device, kMinorBits, false), is_deleted});
    builder_.when(magic, Condition::equal, SOCKFS_MAGIC, [&] {
      write_socket(field(field(file, "file", "private_data"), "socket", "sk"));
      builder_.jump(done_);
    });
    write_path(entry, field(path, "path", "mnt"), context);
    builder_.place(done_);
  }

 private:
  Int field(Int holder, std::string_view structure, std::string_view name, size_t size = 8) {
    return builder_.read(holder + layout_.offset(structure, name), size, done_);
  }

  void end_path(chunk::PathEnd how) {
    ir::add_chunk(builder_, chunk::kPathEnd, {how});
    builder_.jump(done_);
  }

  // Adds the path's components from the last upwards, across mounts, as far as the process's root or the top
  // mount.
  void write_path(Int first, Int first_mount, Int context) {
    const int64_t within_mount = layout_.offset("mount", "mnt");
    const Int root = field(context, "fs_struct", "root.dentry");
    const Int root_mount = field(context, "fs_struct", "root.mnt");
    const Int entry = builder_.variable(first);
    const Int mount = builder_.variable(first_mount);
    builder_.loop(kDeepestPath, [&](Int) {
      const Label next = builder_.label();
      builder_.when((entry ^ root) | (mount ^ root_mount), Condition::equal, 0,
                    [&] { end_path(chunk::kAtRoot); });
      builder_.when(entry, Condition::equal, field(mount, "vfsmount", "mnt_root"), [&] {
        const Int above = field(mount - within_mount, "mount", "mnt_parent") + within_mount;
        builder_.when(above, Condition::equal, mount, [&] { end_path(chunk::kAtRoot); });
        builder_.set(entry, field(mount - within_mount, "mount", "mnt_mountpoint"));
        builder_.set(mount, above);
        builder_.jump(next);
      });
      ir::add_string(builder_, chunk::kComponent, field(entry, "dentry", "d_name.name"), NAME_MAX);
      const Int parent = field(entry, "dentry", "d_parent");
      builder_.when(parent, Condition::equal, entry, [&] { end_path(chunk::kUnattached); });
      builder_.set(entry, parent);
      builder_.place(next);
    });
  }

  void write_socket(Int socket) {
    const auto common = [&](std::string_view name, size_t size, int64_t skip = 0) {
      return field(socket + skip, "sock_common", name, size);
    };
    const Int family = common("skc_family", 2);
    const std::array addresses{builder_.variable(common("skc_rcv_saddr", 4)), builder_.variable(0),
                               builder_.variable(common("skc_daddr", 4)), builder_.variable(0)};
    builder_.when(layout_.has("sock_common", "skc_v6_daddr") ? family : 0, Condition::equal, AF_INET6, [&] {
      for (size_t i = 0; i < addresses.size(); ++i)
        builder_.set(addresses[i],
                     common(i < 2 ? "skc_v6_rcv_saddr" : "skc_v6_daddr", 8, i % 2 != 0 ? 8 : 0));
    });
    const Int local_family = layout_.has("unix_sock", "peer") ? family : 0;
    const Int peer = builder_.variable(0);
    builder_.when(local_family, Condition::equal, AF_UNIX, [&] {
      const Label none = builder_.label();
      Int step = socket;
      for (const auto& [structure, name] : {std::pair{"unix_sock", "peer"},
                                            {"sock", "sk_socket"},
                                            {"socket", "file"},
                                            {"file", "f_inode"},
                                            {"inode", "i_ino"}}) {
        builder_.branch(step, Condition::equal, 0, none);
        step = field(step, structure, name);
      }
      builder_.set(peer, step);
      builder_.place(none);
    });
    const Int port = common("skc_dport", 2);
    ir::add_chunk(builder_, chunk::kSocket,
                  {family, field(socket, "sock", "sk_type", 2), field(socket, "sock", "sk_protocol", 2),
                   common("skc_num", 2), port >> 8 | (port & 0xff) << 8, addresses[0], addresses[1],
                   addresses[2], addresses[3], peer});
    builder_.when(local_family, Condition::equal, AF_UNIX, [&] {
      constexpr int64_t kFamilySize = offsetof(sockaddr_un, sun_path);
      const Int name = field(socket, "unix_sock", "addr");
      builder_.branch(name, Condition::equal, 0, done_);
      ir::add_memory(builder_, chunk::kComponent,
                     name + (layout_.offset("unix_address", "name") + kFamilySize),
                     field(name, "unix_address", "len", 4) - kFamilySize, sizeof(sockaddr_un::sun_path));
    });
  }

  ir::Builder& builder_;
  KernelLayout& layout_;
  Label done_;
};

}  // namespace

void write_descriptor_walk(ir::Builder& builder, KernelLayout& layout, Int number) {
  Walk{builder, layout}.write(number);
}

}  // namespace sonde::bpf
