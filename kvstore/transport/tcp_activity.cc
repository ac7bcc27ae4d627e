#include "kvstore/transport/tcp_activity.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

namespace kvtrain {

std::optional<TcpActivity> ActivityOf(int descriptor) {
  tcp_info info{};
  socklen_t size = sizeof(info);
  int unread = 0;
  if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
      ioctl(descriptor, FIONREAD, &unread) != 0) {
    return std::nullopt;
  }
  return TcpActivity{info.tcpi_bytes_received,
                     std::chrono::milliseconds(unread > 0 ? 0 : info.tcpi_last_data_recv)};
}

}  // namespace kvtrain
