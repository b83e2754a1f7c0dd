// Sockets, their addresses, options and messages.
#include <arpa/inet.h>
#include <linux/netlink.h>
#include <netinet/tcp.h>
#include <sys/un.h>

#include "syscall/kind.h"

namespace sonde::decode {
namespace {

const Names& families() {
  static const Names kNames{NAMED(AF_UNSPEC),  NAMED(AF_UNIX),      NAMED(AF_INET), NAMED(AF_INET6),
                            NAMED(AF_NETLINK), NAMED(AF_PACKET),    NAMED(AF_KEY),  NAMED(AF_CAN),
                            NAMED(AF_TIPC),    NAMED(AF_BLUETOOTH), NAMED(AF_ALG),  NAMED(AF_VSOCK),
                            NAMED(AF_XDP)};
  return kNames;
}

const Names& levels() {
  static const Names kNames{NAMED(SOL_SOCKET),        NAMED(SOL_IP),      NAMED(SOL_TCP),
                            {IPPROTO_UDP, "SOL_UDP"}, NAMED(SOL_IPV6),    NAMED(SOL_RAW),
                            NAMED(SOL_PACKET),        NAMED(SOL_NETLINK), NAMED(SOL_TLS)};
  return kNames;
}

const Names& message_flags() {
  static const Names kNames{
      NAMED(MSG_OOB),        NAMED(MSG_PEEK),     NAMED(MSG_DONTROUTE), NAMED(MSG_CTRUNC),
      NAMED(MSG_TRUNC),      NAMED(MSG_DONTWAIT), NAMED(MSG_EOR),       NAMED(MSG_WAITALL),
      NAMED(MSG_CONFIRM),    NAMED(MSG_ERRQUEUE), NAMED(MSG_NOSIGNAL),  NAMED(MSG_MORE),
      NAMED(MSG_WAITFORONE), NAMED(MSG_ZEROCOPY), NAMED(MSG_FASTOPEN),  NAMED(MSG_CMSG_CLOEXEC)};
  return kNames;
}

std::string host_text(int family, const void* address) {
  char text[INET6_ADDRSTRLEN] = "";
  ::inet_ntop(family, address, text, sizeof text);
  return text;
}

void put_address(Printer& out, uint64_t address, uint64_t size) {
  const std::optional<std::string_view> bytes =
      size >= sizeof(sa_family_t) ? out.memory(address, std::min(size, sizeof(sockaddr_storage)))
                                  : std::nullopt;
  if (!bytes) return out.values.address(address);
  const Chunk whole{0, bytes};
  const auto family = whole.as<sa_family_t>();
  const std::string_view data = bytes->substr(sizeof family);
  out.put("{sa_family=");
  put_choice(out, families(), family);
  if (family == AF_INET && size >= sizeof(sockaddr_in)) {
    const auto host = whole.as<sockaddr_in>();
    out.print(R"(, sin_port=htons({}), sin_addr=inet_addr("{}"))", ntohs(host.sin_port),
              host_text(family, &host.sin_addr));
  } else if (family == AF_INET6 && size >= offsetof(sockaddr_in6, sin6_scope_id)) {
    const auto host = whole.as<sockaddr_in6>();
    out.print(
        R"(, sin6_port=htons({}), sin6_flowinfo=htonl({}), inet_pton(AF_INET6, "{}", &sin6_addr), sin6_scope_id={})",
        ntohs(host.sin6_port), ntohl(host.sin6_flowinfo), host_text(family, &host.sin6_addr),
        host.sin6_scope_id);
  } else if (family == AF_NETLINK && size >= sizeof(sockaddr_nl)) {
    const auto port = whole.as<sockaddr_nl>();
    out.print(", nl_pid={}, nl_groups={}", port.nl_pid,
              port.nl_groups != 0 ? fmt::format("{:#08x}", port.nl_groups) : "00000000");
  } else if (family == AF_UNIX && !data.empty()) {
    out.put(data.front() == '\0' ? ", sun_path=@" : ", sun_path=");
    out.values.quoted(data.front() == '\0' ? data.substr(1) : data.substr(0, data.find('\0')), false);
  } else if (!data.empty()) {
    out.put(", sa_data=");
    out.values.quoted(data, false);
  }
  out.put("}");
}

// The size that the caller gave. The kernel reports an address's full size, but writes no more than this.
uint64_t room_at_start(const Printer& out, uint64_t size_address) {
  return static_cast<uint32_t>(
      out.call.at_start.find_word(static_cast<int64_t>(size_address)).value_or(UINT32_MAX));
}

void put_size(Printer& out, uint64_t address) {
  if (address != 0 && !out.call.has_ended) return out.defer();
  const std::optional<uint32_t> before = out.load<uint32_t>(address);
  if (!before) return out.values.address(address);
  uint32_t after = *before;
  if (out.call.has_succeeded()) out.from_end([&] { after = out.load<uint32_t>(address).value_or(after); });
  if (after == *before) return out.print("[{}]", after);
  out.print("[{} => {}]", *before, after);
}

void put_control(Printer& out, uint64_t address, size_t size) {
  static const Names kTypes{NAMED(SCM_RIGHTS), NAMED(SCM_CREDENTIALS)};
  std::string_view rest = out.memory(address, std::min<size_t>(size, kLongestControl)).value_or("");
  if (rest.size() < sizeof(cmsghdr)) return out.values.address(address);
  for (const char* before = "["; rest.size() >= sizeof(cmsghdr); before = ", ") {
    const auto header = Chunk{0, rest}.as<cmsghdr>();
    const size_t length = std::clamp(header.cmsg_len, sizeof header, rest.size());
    const std::string_view data = rest.substr(sizeof header, length - sizeof header);
    rest.remove_prefix(std::min(CMSG_ALIGN(length), rest.size()));
    out.print("{}{{cmsg_len={}, cmsg_level=", before, header.cmsg_len);
    put_choice(out, levels(), static_cast<uint32_t>(header.cmsg_level));
    out.put(", cmsg_type=");
    const bool is_general = header.cmsg_level == SOL_SOCKET;
    if (is_general)
      put_choice(out, kTypes, static_cast<uint32_t>(header.cmsg_type));
    else
      out.values.put_hex(static_cast<uint32_t>(header.cmsg_type));
    if (is_general && header.cmsg_type == SCM_RIGHTS) {
      out.put(", cmsg_data=");
      out.list(data.size() / 4, false, [&](size_t i) {
        out.descriptor(Chunk{0, data.substr(i * 4)}.as<int32_t>());
      });
    } else if (is_general && header.cmsg_type == SCM_CREDENTIALS) {
      const auto sender = Chunk{0, data}.as<ucred>();
      out.print(", cmsg_data={{pid={}, uid={}, gid={}}}", sender.pid, sender.uid, sender.gid);
    }
    out.put("}");
  }
  out.put(size > kLongestControl ? ", ...]" : "]");
}

void put_message(Printer& out, uint64_t address, bool is_received) {
  const std::optional<msghdr> message = out.load<msghdr>(address);
  if (!message) return out.values.address(address);
  const socklen_t room =
      Chunk{0, out.call.at_start.find(static_cast<int64_t>(address))}.as<msghdr>().msg_namelen;
  const bool is_changed = is_received && room != message->msg_namelen;
  out.put("{msg_name=");
  put_address(out, reinterpret_cast<uint64_t>(message->msg_name),
              is_changed ? std::min(room, message->msg_namelen) : message->msg_namelen);
  out.print(", msg_namelen={}{}, msg_iov=", is_changed ? fmt::format("{} => ", room) : "",
            message->msg_namelen);
  put_iovecs(out, reinterpret_cast<uint64_t>(message->msg_iov), message->msg_iovlen,
             is_received ? static_cast<uint64_t>(out.call.result.value_or(0)) : UINT64_MAX);
  out.print(", msg_iovlen={}", message->msg_iovlen);
  if (message->msg_controllen != 0) {
    out.put(", msg_control=");
    put_control(out, reinterpret_cast<uint64_t>(message->msg_control), message->msg_controllen);
  }
  out.print(", msg_controllen={}, msg_flags=", message->msg_controllen);
  put_flags(out, message_flags(), static_cast<uint32_t>(message->msg_flags));
  out.put("}");
}

void put_option(Printer& out, uint64_t address, uint64_t size) {
  const auto is = [&](int option) {
    return static_cast<int>(out.call.arguments[1]) == SOL_SOCKET &&
           static_cast<int>(out.call.arguments[2]) == option;
  };
  std::string_view kind = size == sizeof(int) ? "one_int" : "";
  if (size == sizeof(int) && is(SO_ERROR)) kind = "one_error";
  if (size == sizeof(linger) && is(SO_LINGER)) kind = "linger";
  if (size == sizeof(ucred) && is(SO_PEERCRED)) kind = "ucred";
  if (kind.empty()) return out.buffer(address, size);
  Kinds::all().get(kind).print(out, address);
}

void add_option_kinds(Kinds& kinds) {
  kinds.add("level", choice(levels()));
  kinds.add("socket_option", choice({NAMED(SO_DEBUG),
                                     NAMED(SO_REUSEADDR),
                                     NAMED(SO_TYPE),
                                     NAMED(SO_ERROR),
                                     NAMED(SO_DONTROUTE),
                                     NAMED(SO_BROADCAST),
                                     NAMED(SO_SNDBUF),
                                     NAMED(SO_RCVBUF),
                                     NAMED(SO_KEEPALIVE),
                                     NAMED(SO_OOBINLINE),
                                     NAMED(SO_PRIORITY),
                                     NAMED(SO_LINGER),
                                     NAMED(SO_REUSEPORT),
                                     NAMED(SO_PASSCRED),
                                     NAMED(SO_PEERCRED),
                                     NAMED(SO_RCVLOWAT),
                                     NAMED(SO_SNDLOWAT),
                                     NAMED(SO_RCVTIMEO_OLD),
                                     NAMED(SO_SNDTIMEO_OLD),
                                     NAMED(SO_BINDTODEVICE),
                                     NAMED(SO_ATTACH_FILTER),
                                     NAMED(SO_TIMESTAMP_OLD),
                                     NAMED(SO_ACCEPTCONN),
                                     NAMED(SO_PEERSEC),
                                     NAMED(SO_SNDBUFFORCE),
                                     NAMED(SO_RCVBUFFORCE),
                                     NAMED(SO_MARK),
                                     NAMED(SO_PROTOCOL),
                                     NAMED(SO_DOMAIN),
                                     NAMED(SO_MAX_PACING_RATE),
                                     NAMED(SO_ZEROCOPY),
                                     NAMED(SO_NO_CHECK),
                                     NAMED(SO_BSDCOMPAT),
                                     NAMED(SO_DETACH_FILTER),
                                     NAMED(SO_PEERNAME),
                                     NAMED(SO_PASSSEC),
                                     NAMED(SO_TIMESTAMPNS_OLD),
                                     NAMED(SO_TIMESTAMPING_OLD),
                                     NAMED(SO_RXQ_OVFL),
                                     NAMED(SO_WIFI_STATUS),
                                     NAMED(SO_PEEK_OFF),
                                     NAMED(SO_NOFCS),
                                     NAMED(SO_LOCK_FILTER),
                                     NAMED(SO_SELECT_ERR_QUEUE),
                                     NAMED(SO_BUSY_POLL),
                                     NAMED(SO_BPF_EXTENSIONS),
                                     NAMED(SO_INCOMING_CPU),
                                     NAMED(SO_ATTACH_BPF),
                                     NAMED(SO_ATTACH_REUSEPORT_CBPF),
                                     NAMED(SO_ATTACH_REUSEPORT_EBPF),
                                     NAMED(SO_CNX_ADVICE),
                                     NAMED(SO_MEMINFO),
                                     NAMED(SO_INCOMING_NAPI_ID),
                                     NAMED(SO_COOKIE),
                                     NAMED(SO_PEERGROUPS),
                                     NAMED(SO_TXTIME),
                                     NAMED(SO_BINDTOIFINDEX),
                                     NAMED(SO_TIMESTAMP_NEW),
                                     NAMED(SO_TIMESTAMPNS_NEW),
                                     NAMED(SO_TIMESTAMPING_NEW),
                                     NAMED(SO_RCVTIMEO_NEW),
                                     NAMED(SO_SNDTIMEO_NEW),
                                     NAMED(SO_DETACH_REUSEPORT_BPF),
                                     NAMED(SO_PREFER_BUSY_POLL),
                                     NAMED(SO_BUSY_POLL_BUDGET),
                                     NAMED(SO_NETNS_COOKIE),
                                     NAMED(SO_BUF_LOCK),
                                     NAMED(SO_RESERVE_MEM),
                                     NAMED(SO_TXREHASH),
                                     NAMED(SO_RCVMARK)}));
  kinds.add("tcp_option", choice({NAMED(TCP_NODELAY),
                                  NAMED(TCP_MAXSEG),
                                  NAMED(TCP_CORK),
                                  NAMED(TCP_KEEPIDLE),
                                  NAMED(TCP_KEEPINTVL),
                                  NAMED(TCP_KEEPCNT),
                                  NAMED(TCP_DEFER_ACCEPT),
                                  NAMED(TCP_INFO),
                                  NAMED(TCP_QUICKACK),
                                  NAMED(TCP_CONGESTION),
                                  NAMED(TCP_USER_TIMEOUT),
                                  NAMED(TCP_FASTOPEN),
                                  NAMED(TCP_NOTSENT_LOWAT),
                                  NAMED(TCP_FASTOPEN_CONNECT),
                                  NAMED(TCP_ULP),
                                  NAMED(TCP_SYNCNT),
                                  NAMED(TCP_LINGER2),
                                  NAMED(TCP_WINDOW_CLAMP),
                                  NAMED(TCP_MD5SIG),
                                  NAMED(TCP_THIN_LINEAR_TIMEOUTS),
                                  NAMED(TCP_THIN_DUPACK),
                                  NAMED(TCP_REPAIR),
                                  NAMED(TCP_REPAIR_QUEUE),
                                  NAMED(TCP_QUEUE_SEQ),
                                  NAMED(TCP_REPAIR_OPTIONS),
                                  NAMED(TCP_TIMESTAMP),
                                  NAMED(TCP_CC_INFO),
                                  NAMED(TCP_SAVE_SYN),
                                  NAMED(TCP_SAVED_SYN),
                                  NAMED(TCP_REPAIR_WINDOW),
                                  NAMED(TCP_MD5SIG_EXT),
                                  NAMED(TCP_FASTOPEN_KEY),
                                  NAMED(TCP_FASTOPEN_NO_COOKIE),
                                  NAMED(TCP_ZEROCOPY_RECEIVE),
                                  NAMED(TCP_INQ),
                                  NAMED(TCP_TX_DELAY)}));
  kinds.add("ip_option",
            choice({NAMED(IP_TOS), NAMED(IP_TTL), NAMED(IP_HDRINCL), NAMED(IP_OPTIONS), NAMED(IP_PKTINFO),
                    NAMED(IP_MTU_DISCOVER), NAMED(IP_RECVERR), NAMED(IP_MTU), NAMED(IP_FREEBIND),
                    NAMED(IP_BIND_ADDRESS_NO_PORT), NAMED(IP_MULTICAST_IF), NAMED(IP_MULTICAST_TTL),
                    NAMED(IP_MULTICAST_LOOP), NAMED(IP_ADD_MEMBERSHIP)}));
  kinds.add("ipv6_option", choice({NAMED(IPV6_V6ONLY), NAMED(IPV6_UNICAST_HOPS), NAMED(IPV6_RECVERR),
                                   NAMED(IPV6_RECVPKTINFO), NAMED(IPV6_TCLASS), NAMED(IPV6_MTU_DISCOVER)}));
  kinds.add("optname", kinds.by_argument(1, UINT32_MAX,
                                         {{SOL_SOCKET, "socket_option"},
                                          {SOL_TCP, "tcp_option"},
                                          {SOL_IP, "ip_option"},
                                          {SOL_IPV6, "ipv6_option"}},
                                         "uint"));
  kinds.add("one_error", kinds.array(sizeof(int), "error", 1));
  kinds.add("linger", kinds.structure(sizeof(linger),
                                      {MEMBER(linger, l_onoff, "int"), MEMBER(linger, l_linger, "int")}));
  kinds.add("ucred", kinds.structure(sizeof(ucred), {MEMBER(ucred, pid, "pid"), MEMBER(ucred, uid, "uid"),
                                                     MEMBER(ucred, gid, "gid")}));
  kinds.add("optval", {[](Printer& out, uint64_t address) { put_option(out, address, out.count()); },
                       {{Fetch::bytes}}});
}

}  // namespace

void add_network_kinds(Kinds& kinds) {
  constexpr uint64_t kTypeMask = 0xf;
  kinds.add("family", choice(families()));
  kinds.add("socket_flags", flags({NAMED(SOCK_CLOEXEC), NAMED(SOCK_NONBLOCK)}));
  kinds.add("socket_type", flags({NAMED_IN(kTypeMask, SOCK_STREAM), NAMED_IN(kTypeMask, SOCK_DGRAM),
                                  NAMED_IN(kTypeMask, SOCK_RAW), NAMED_IN(kTypeMask, SOCK_RDM),
                                  NAMED_IN(kTypeMask, SOCK_SEQPACKET), NAMED_IN(kTypeMask, SOCK_PACKET),
                                  NAMED(SOCK_CLOEXEC), NAMED(SOCK_NONBLOCK)}));
  kinds.add("ip_protocol",
            choice({NAMED(IPPROTO_IP), NAMED(IPPROTO_ICMP), NAMED(IPPROTO_TCP), NAMED(IPPROTO_UDP),
                    NAMED(IPPROTO_ICMPV6), NAMED(IPPROTO_SCTP), NAMED(IPPROTO_RAW), NAMED(IPPROTO_MPTCP)}));
  kinds.add("netlink_protocol",
            choice({NAMED(NETLINK_ROUTE), NAMED(NETLINK_SOCK_DIAG), NAMED(NETLINK_XFRM), NAMED(NETLINK_AUDIT),
                    NAMED(NETLINK_NETFILTER), NAMED(NETLINK_KOBJECT_UEVENT), NAMED(NETLINK_GENERIC)}));
  kinds.add(
      "protocol",
      kinds.by_argument(
          0, UINT32_MAX,
          {{AF_INET, "ip_protocol"}, {AF_INET6, "ip_protocol"}, {AF_NETLINK, "netlink_protocol"}}, "uint"));
  kinds.add("shutdown_how", choice({NAMED(SHUT_RD), NAMED(SHUT_WR), NAMED(SHUT_RDWR)}));
  kinds.add("message_flags", flags(message_flags()));
  kinds.add("sockaddr",
            {[](Printer& out, uint64_t address) {
               const uint64_t size = address != 0 ? out.count() : 0;
               put_address(
                   out, address,
                   out.count_source.is_pointed_at
                       ? std::min(size, room_at_start(out, out.call.arguments[out.count_source.source]))
                       : size);
             },
             {{Fetch::bytes}}});
  kinds.add("socklen", {put_size, {{Fetch::bytes, 4}, {Fetch::bytes, 4, true}}});
  kinds.add("message",
            {[](Printer& out, uint64_t address) { put_message(out, address, false); }, {{Fetch::message}}});
  kinds.add("filled_message",
            {[](Printer& out, uint64_t address) { put_message(out, address, true); }, {{Fetch::message}}});
  Kind received = kinds.get(">filled_message");
  received.fetches.push_back({Fetch::bytes, sizeof(msghdr)});
  kinds.add("received_message", received);
  add_option_kinds(kinds);
}

}  // namespace sonde::decode
