// fcntl and ioctl, whose last argument depends on the command.
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <algorithm>

#include "syscall/kind.h"

namespace sonde::decode {
namespace {

struct Command {
  Name name;
  std::string_view argument;
};

Kind argument_of(Kinds& kinds, const std::vector<Command>& commands) {
  std::vector<std::pair<uint32_t, std::string_view>> cases;
  cases.reserve(commands.size());
  for (const Command& command : commands) cases.emplace_back(command.name.value, command.argument);
  return kinds.by_argument(1, UINT32_MAX, cases, "hex");
}

Names names_of(const std::vector<Command>& commands) {
  Names names;
  for (const Command& command : commands) names.push_back(command.name);
  return names;
}

// A result that is printed with its meaning: "0x1 (flags FD_CLOEXEC)".
Kind explained(std::string_view label, const Kind& meaning, bool even_zero) {
  return {[=, &meaning](Printer& out, uint64_t word) {
    out.values.put_hex(word);
    if (word == 0 && !even_zero) return;
    out.print(" ({} ", label);
    meaning.print(out, word);
    out.put(")");
  }};
}

void add_fcntl_kinds(Kinds& kinds) {
  using Lock = struct flock;
  kinds.add("fd_flags", flags({NAMED(FD_CLOEXEC)}));
  kinds.add("seals", flags({NAMED(F_SEAL_SEAL), NAMED(F_SEAL_SHRINK), NAMED(F_SEAL_GROW), NAMED(F_SEAL_WRITE),
                            NAMED(F_SEAL_FUTURE_WRITE)}));
  kinds.add("lock_type", choice({NAMED(F_RDLCK), NAMED(F_WRLCK), NAMED(F_UNLCK)}));
  std::vector<Kinds::Member> lock{MEMBER(Lock, l_type, "lock_type"), MEMBER(Lock, l_whence, "whence"),
                                  MEMBER(Lock, l_start, "long"), MEMBER(Lock, l_len, "long")};
  kinds.add("lock", kinds.structure(sizeof(Lock), lock));
  lock.push_back(MEMBER(Lock, l_pid, "pid"));
  kinds.add("held_lock", kinds.structure(sizeof(Lock), lock));
  const std::vector<Command> commands{{NAMED(F_DUPFD), "int"},          {NAMED(F_DUPFD_CLOEXEC), "int"},
                                      {NAMED(F_GETFD), "nothing"},      {NAMED(F_SETFD), "fd_flags"},
                                      {NAMED(F_GETFL), "nothing"},      {NAMED(F_SETFL), "open_flags"},
                                      {NAMED(F_GETLK), ">held_lock"},   {NAMED(F_SETLK), "lock"},
                                      {NAMED(F_SETLKW), "lock"},        {NAMED(F_OFD_GETLK), ">held_lock"},
                                      {NAMED(F_OFD_SETLK), "lock"},     {NAMED(F_OFD_SETLKW), "lock"},
                                      {NAMED(F_SETOWN), "int"},         {NAMED(F_GETOWN), "nothing"},
                                      {NAMED(F_SETSIG), "sig"},         {NAMED(F_GETSIG), "nothing"},
                                      {NAMED(F_SETOWN_EX), "address"},  {NAMED(F_GETOWN_EX), "address"},
                                      {NAMED(F_SETLEASE), "lock_type"}, {NAMED(F_GETLEASE), "nothing"},
                                      {NAMED(F_NOTIFY), "bits"},        {NAMED(F_SETPIPE_SZ), "int"},
                                      {NAMED(F_GETPIPE_SZ), "nothing"}, {NAMED(F_ADD_SEALS), "seals"},
                                      {NAMED(F_GET_SEALS), "nothing"}};
  kinds.add("fcntl_command", choice(names_of(commands)));
  kinds.add("fcntl_argument", argument_of(kinds, commands));
  kinds.add("got_fd_flags", explained("flags", kinds.get("fd_flags"), false));
  kinds.add("got_open_flags", explained("flags", kinds.get("open_flags"), true));
  kinds.add("got_seals", explained("seals", kinds.get("seals"), false));
  kinds.add("fcntl_result", kinds.by_argument(1, UINT32_MAX,
                                              {{F_DUPFD, "fd"},
                                               {F_DUPFD_CLOEXEC, "fd"},
                                               {F_GETFD, "got_fd_flags"},
                                               {F_GETFL, "got_open_flags"},
                                               {F_GET_SEALS, "got_seals"}},
                                              "long"));
}

void add_terminal_kinds(Kinds& kinds) {
  kinds.add("input_modes", flags({NAMED(IGNBRK),
                                  NAMED(BRKINT),
                                  NAMED(IGNPAR),
                                  NAMED(PARMRK),
                                  NAMED(INPCK),
                                  NAMED(ISTRIP),
                                  NAMED(INLCR),
                                  NAMED(IGNCR),
                                  NAMED(ICRNL),
                                  NAMED(IUCLC),
                                  NAMED(IXON),
                                  NAMED(IXANY),
                                  NAMED(IXOFF),
                                  NAMED(IMAXBEL),
                                  NAMED(IUTF8),
                                  {0, ""}}));
  kinds.add("output_modes",
            flags({NAMED_IN(NLDLY, NL0), NAMED_IN(CRDLY, CR0), NAMED_IN(TABDLY, TAB0),
                   NAMED_IN(TABDLY, XTABS), NAMED_IN(BSDLY, BS0), NAMED_IN(VTDLY, VT0), NAMED_IN(FFDLY, FF0),
                   NAMED(OPOST), NAMED(OLCUC), NAMED(ONLCR), NAMED(OCRNL), NAMED(ONOCR), NAMED(ONLRET)}));
  kinds.add(
      "control_modes",
      flags({NAMED_IN(CBAUD, B0), NAMED_IN(CBAUD, B9600), NAMED_IN(CBAUD, B19200), NAMED_IN(CBAUD, B38400),
             NAMED_IN(CBAUD, B57600), NAMED_IN(CBAUD, B115200), NAMED_IN(CSIZE, CS5), NAMED_IN(CSIZE, CS6),
             NAMED_IN(CSIZE, CS7), NAMED_IN(CSIZE, CS8), NAMED(CSTOPB), NAMED(CREAD), NAMED(PARENB),
             NAMED(PARODD), NAMED(HUPCL), NAMED(CLOCAL), NAMED(CRTSCTS)}));
  kinds.add("local_modes", flags({NAMED(ISIG),
                                  NAMED(ICANON),
                                  NAMED(XCASE),
                                  NAMED(ECHO),
                                  NAMED(ECHOE),
                                  NAMED(ECHOK),
                                  NAMED(ECHONL),
                                  NAMED(NOFLSH),
                                  NAMED(IEXTEN),
                                  NAMED(ECHOCTL),
                                  NAMED(ECHOPRT),
                                  NAMED(ECHOKE),
                                  NAMED(FLUSHO),
                                  NAMED(PENDIN),
                                  NAMED(TOSTOP),
                                  NAMED(EXTPROC),
                                  {0, ""}}));
  kinds.add(
      "termios",
      kinds.structure(offsetof(termios, c_line),
                      {MEMBER(termios, c_iflag, "input_modes"), MEMBER(termios, c_oflag, "output_modes"),
                       MEMBER(termios, c_cflag, "control_modes"), MEMBER(termios, c_lflag, "local_modes")},
                      ", ..."));
  kinds.add("winsize",
            kinds.structure(sizeof(winsize),
                            {MEMBER(winsize, ws_row, "uint"), MEMBER(winsize, ws_col, "uint"),
                             MEMBER(winsize, ws_xpixel, "uint"), MEMBER(winsize, ws_ypixel, "uint")}));
}

}  // namespace

void add_control_kinds(Kinds& kinds) {
  add_fcntl_kinds(kinds);
  add_terminal_kinds(kinds);
  const std::vector<Command> commands{{NAMED(TCGETS), ">termios"},
                                      {NAMED(TCSETS), "termios"},
                                      {NAMED(TCSETSW), "termios"},
                                      {NAMED(TCSETSF), "termios"},
                                      {{0x802c542a, "TCGETS2"}, ">termios"},
                                      {{0x402c542b, "TCSETS2"}, "termios"},
                                      {{0x402c542c, "TCSETSW2"}, "termios"},
                                      {NAMED(TIOCGWINSZ), ">winsize"},
                                      {NAMED(TIOCSWINSZ), "winsize"},
                                      {NAMED(TIOCGPGRP), ">one_int"},
                                      {NAMED(TIOCSPGRP), "one_int"},
                                      {NAMED(TIOCGPTN), ">one_int"},
                                      {NAMED(TIOCSPTLCK), "one_int"},
                                      {NAMED(TIOCGPTPEER), "bits"},
                                      {NAMED(TIOCSCTTY), "int"},
                                      {NAMED(TIOCNOTTY), "nothing"},
                                      {NAMED(TIOCOUTQ), ">one_int"},
                                      {NAMED(TCFLSH), "int"},
                                      {NAMED(TCSBRK), "int"},
                                      {NAMED(FIONREAD), ">one_int"},
                                      {NAMED(FIONBIO), "one_int"},
                                      {NAMED(FIOASYNC), "one_int"},
                                      {NAMED(FIOCLEX), "nothing"},
                                      {NAMED(FIONCLEX), "nothing"},
                                      {NAMED(FICLONE), "int"},
                                      {NAMED(FS_IOC_GETFLAGS), "address"},
                                      {NAMED(FS_IOC_SETFLAGS), "address"},
                                      {NAMED(BLKGETSIZE64), ">one_long"},
                                      {NAMED(BLKSSZGET), ">one_int"},
                                      {NAMED(SIOCGIFCONF), "address"},
                                      {NAMED(SIOCGIFFLAGS), "address"},
                                      {NAMED(SIOCGIFINDEX), "address"},
                                      {NAMED(SIOCGIFNAME), "address"},
                                      {NAMED(SIOCGIFADDR), "address"},
                                      {NAMED(SIOCGIFHWADDR), "address"},
                                      {NAMED(SIOCGIFMTU), "address"}};
  kinds.add("ioctl_argument", argument_of(kinds, commands));
  kinds.add(
      "ioctl_command",
      {[names = names_of(commands)](Printer& out, uint64_t word) {
         constexpr std::array kDirections{"_IOC_NONE", "_IOC_WRITE", "_IOC_READ", "_IOC_READ|_IOC_WRITE"};
         const auto command = static_cast<uint32_t>(word);
         if (std::ranges::count(names, command, &Name::value) > 0) return put_choice(out, names, command);
         out.print("_IOC({}", kDirections[_IOC_DIR(command)]);
         for (const uint32_t part : {_IOC_TYPE(command), _IOC_NR(command), _IOC_SIZE(command)}) {
           out.put(", ");
           out.values.put_hex(part);
         }
         out.put(")");
       },
       {},
       4,
       false});
}

}  // namespace sonde::decode
