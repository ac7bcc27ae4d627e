#include "tools/observe/page_server.h"

#include <array>
#include <cerrno>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr size_t kMaxRequestBytes = 16 << 10;
// For a client that asks without reading.
constexpr int kMaxQueuedAnswers = 4;

}  // namespace

PageServer::PageServer(std::string path, std::function<std::string()> render)
    : path_(std::move(path)), render_(std::move(render)) {
  socket_.set(zmq::sockopt::linger, 0);
  socket_.set(zmq::sockopt::sndhwm, kMaxQueuedAnswers);
  socket_.set(zmq::sockopt::tcp_keepalive, 1);
}

absl::StatusOr<std::unique_ptr<PageServer>> PageServer::Open(const HostPort& address,
                                                             std::string path,
                                                             std::function<std::string()> render) {
  KVTRAIN_ASSIGN(const std::string host, ResolveHost(address.host));
  std::unique_ptr<PageServer> server(new PageServer(std::move(path), std::move(render)));
  server->socket_.set(zmq::sockopt::ipv6, absl::StrContains(host, ':'));
  const std::string endpoint = "tcp://" + HostPort{host, address.port}.ToString();
  if (zmq_bind(server->socket_.handle(), endpoint.c_str()) != 0) {
    return Invalid(zmq_strerror(errno));
  }
  server->thread_ = std::thread(&PageServer::Run, server.get());
  return server;
}

PageServer::~PageServer() {
  stop_.Signal();
  if (thread_.joinable()) thread_.join();
}

void PageServer::Run() {
  std::map<std::string, std::string> requests;
  std::array items = {zmq::pollitem_t{socket_.handle(), 0, ZMQ_POLLIN, 0}, stop_.PollItem()};
  for (; !IsReadable(items[1]); Poll(items, kNever)) {
    zmq::message_t sender;
    zmq::message_t bytes;
    if (zmq_msg_recv(sender.handle(), socket_.handle(), ZMQ_DONTWAIT) < 0) continue;
    zmq_msg_recv(bytes.handle(), socket_.handle(), ZMQ_DONTWAIT);
    const std::string connection = sender.to_string();
    std::string& request = requests[connection];
    request += bytes.to_string();
    // No bytes stand for a connection that opens or closes, in either direction.
    if (request.size() > kMaxRequestBytes) {
      Send(connection, "");
    } else if (absl::StrContains(request, "\r\n\r\n")) {
      Send(connection, Answer(request));
    } else if (!bytes.empty()) {
      continue;
    }
    requests.erase(connection);
  }
}

std::string PageServer::Answer(const std::string& request) const {
  const bool found =
      request.starts_with("GET " + path_ + " ") || request.starts_with("GET " + path_ + "?");
  const std::string body = found ? render_() : "only GET " + path_ + " is served\n";
  return absl::StrCat("HTTP/1.1 ", found ? "200 OK" : "404 Not Found",
                      "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8"
                      "\r\nConnection: close\r\nContent-Length: ",
                      body.size(), "\r\n\r\n", body);
}

void PageServer::Send(const std::string& connection, const std::string& bytes) {
  void* socket = socket_.handle();
  if (zmq_send(socket, connection.data(), connection.size(), ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0) {
    zmq_send(socket, bytes.data(), bytes.size(), ZMQ_DONTWAIT);
  }
}

}  // namespace kvtrain
