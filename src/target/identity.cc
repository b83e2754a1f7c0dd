#include "target/identity.h"

#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>

#include "base/text.h"
#include "kernel/rights.h"

namespace sonde {
namespace {

// setuid() drops capabilities only if the process was root. Any other would pass on its ambient set.
bool drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  return ::syscall(SYS_capset, &header, none.data()) == 0;
}

// The largest number is no id, since system calls take it to mean "no change".
std::optional<uint32_t> id_in(std::string_view text) {
  const uint64_t number = parse_number(text).value_or(UINT32_MAX);
  return number < UINT32_MAX ? std::optional{static_cast<uint32_t>(number)} : std::nullopt;
}

Result<gid_t> find_group(const std::string& name) {
  if (const std::optional<uint32_t> number = id_in(name)) return *number;
  const group* entry = ::getgrnam(name.c_str());
  if (entry == nullptr) return error("there is no group called '{}'", name);
  return entry->gr_gid;
}

}  // namespace

int Identity::assume() const {
  if (::setgroups(groups.size(), groups.data()) != 0 || ::setgid(group) != 0 || ::setuid(user) != 0)
    return errno;
  return user == 0 || drop_capabilities() ? 0 : errno;
}

Result<Identity> find_identity(const std::string& name) {
  if (!has_own_capability(CAP_SETUID) || !has_own_capability(CAP_SETGID))
    return error("to run a command as another user needs CAP_SETUID and CAP_SETGID{}",
                 ::geteuid() == 0 ? ", which root lacks here" : "; run as root");
  const size_t colon = name.find(':');
  const std::string user = name.substr(0, colon);
  const std::optional<uint32_t> number = id_in(user);
  const passwd* account = number ? ::getpwuid(*number) : ::getpwnam(user.c_str());
  if (account == nullptr && !number) return error("there is no user called '{}'", user);
  if (account == nullptr && colon == std::string::npos)
    return error("user {0} has no account to take a group from; give one, as in {0}:{0}", user);
  const std::string login = account != nullptr ? account->pw_name : user;
  Identity found{name, number ? *number : account->pw_uid};
  found.environment = {fmt::format("HOME={}", account != nullptr ? account->pw_dir : "/"), "USER=" + login,
                       "LOGNAME=" + login};
  if (colon != std::string::npos) {
    found.group = TRY(find_group(name.substr(colon + 1)));
    return found;
  }
  found.group = account->pw_gid;
  int count = NGROUPS_MAX;
  found.groups.resize(NGROUPS_MAX);
  ::getgrouplist(login.c_str(), found.group, found.groups.data(), &count);
  found.groups.resize(static_cast<size_t>(count));
  return found;
}

}  // namespace sonde
