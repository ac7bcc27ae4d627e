#include "kvstore/transport/shm/packet_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>

namespace kvtrain {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

template <typename Attach>
Descriptor OpenAt(const std::string& name, Attach attach) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.size() >= sizeof(address.sun_path)) return Descriptor();
  name.copy(address.sun_path + 1, name.size());
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  Descriptor made(socket(AF_UNIX, SOCK_SEQPACKET | kSocketFlags, 0));
  if (attach(made.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) return Descriptor();
  return made;
}

Descriptor IfOfSameUser(Descriptor socket) {
  ucred peer{};
  socklen_t length = sizeof(peer);
  const bool known = getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0;
  return known && peer.uid == geteuid() ? std::move(socket) : Descriptor();
}

Transfer OutcomeOf(ssize_t result, size_t wanted) {
  if (std::cmp_equal(result, wanted)) return Transfer::kDone;
  return result < 0 && (errno == EAGAIN || errno == EINTR) ? Transfer::kWouldBlock
                                                           : Transfer::kClosed;
}

// The arguments of sendmsg and recvmsg for one packet, with room for one descriptor.
struct PacketIo {
  PacketIo(const std::byte* data, size_t size) : bytes{const_cast<std::byte*>(data), size} {}

  iovec bytes;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{.msg_iov = &bytes,
                .msg_iovlen = 1,
                .msg_control = control,
                .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

Descriptor ListenForPackets(const std::string& name) {
  Descriptor listener = OpenAt(name, bind);
  return listen(listener.get(), SOMAXCONN) == 0 ? std::move(listener) : Descriptor();
}

Descriptor AcceptPackets(const Descriptor& listener) {
  return IfOfSameUser(Descriptor(accept4(listener.get(), nullptr, nullptr, kSocketFlags)));
}

Descriptor ConnectForPackets(const std::string& name) {
  return IfOfSameUser(OpenAt(name, connect));
}

Transfer SendPacket(const Descriptor& socket, std::span<const std::byte> packet, int file) {
  PacketIo io(packet.data(), packet.size());
  cmsghdr* rights = CMSG_FIRSTHDR(&io.header);
  rights->cmsg_len = CMSG_LEN(sizeof(file));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &file, sizeof(file));
  if (file < 0) io.header.msg_controllen = 0;
  return OutcomeOf(sendmsg(socket.get(), &io.header, MSG_NOSIGNAL), packet.size());
}

Transfer ReceivePacket(const Descriptor& socket, std::span<std::byte> packet, Descriptor& file) {
  PacketIo io(packet.data(), packet.size());
  const ssize_t size = recvmsg(socket.get(), &io.header, MSG_CMSG_CLOEXEC | MSG_TRUNC);
  const cmsghdr* rights = size < 0 ? nullptr : CMSG_FIRSTHDR(&io.header);
  if (rights != nullptr && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights), sizeof(number));
    file = Descriptor(number);
  }
  return OutcomeOf(size, packet.size());
}

bool HasHungUp(const Descriptor& socket) {
  pollfd item{.fd = socket.get()};
  return poll(&item, 1, 0) == 1;
}

}  // namespace kvtrain
