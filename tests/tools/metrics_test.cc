// The HTTP server behind --metrics-port.
#include <sys/socket.h>

#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kvstore/transport/shm/packet_socket.h"
#include "tests/support/cutting_proxy.h"
#include "tests/support/subprocess.h"

namespace kvtrain {
namespace {

using testing::StartsWith;

class MetricsPort : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(Eventually([&] { return absl::StrContains(Scrape(), "kvtrain_job_phase"); }))
        << scheduler_.err();
  }

  // Sends the pieces of a request, and returns all that arrives until the server hangs up.
  std::string Exchange(const std::vector<std::string>& pieces) const {
    const Descriptor socket(ConnectToLoopback(port_.port()));
    for (const std::string& piece : pieces)
      send(socket.get(), piece.data(), piece.size(), MSG_NOSIGNAL);
    std::string response;
    std::array<char, 4096> bytes{};
    for (ssize_t count = 0; (count = recv(socket.get(), bytes.data(), bytes.size(), 0)) > 0;) {
      response.append(bytes.data(), count);
    }
    return response;
  }

  std::string Scrape(const std::string& headers = "") const {
    return Exchange({"GET /metrics HTTP/1.1\r\n" + headers + "\r\n"});
  }

  const LoopbackPort port_;
  const Args command_ = {"scheduler", "-n", "1",
                         "-s",        "1",  absl::StrCat("--metrics-port=", port_.port())};
  Program scheduler_{command_};
};

TEST_F(MetricsPort, ServesOnlyTheWholePage) {
  EXPECT_THAT(Exchange({"GET /met", "rics?a=1 HTTP/1.1\r\n\r", "\n"}), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(Exchange({"GET /other HTTP/1.1\r\n\r\n"}), StartsWith("HTTP/1.1 404"));
  EXPECT_THAT(Exchange({"nonsense\r\n\r\n"}), StartsWith("HTTP/1.1 400"));
  std::string ranges = "Range: bytes=999999-";
  while (ranges.size() < 8000) ranges += ",0-";
  const std::string response = Scrape(ranges + "\r\n");
  EXPECT_THAT(response, StartsWith("HTTP/1.1 200"));
  EXPECT_LT(response.size(), 2 * Scrape().size());
}

TEST_F(MetricsPort, AnEndlessRequestIsCutOff) {
  for (const std::string piece : {"x", "a: b\r\n"}) {
    std::string block;
    while (block.size() < 1 << 20) block += piece;
    const Descriptor socket(ConnectToLoopback(port_.port()));
    const std::string start = "GET /metrics HTTP/1.1\r\n";
    ASSERT_GT(send(socket.get(), start.data(), start.size(), MSG_NOSIGNAL), 0);
    // The kernel's buffers take a few of the blocks.
    int sent = 0;
    while (sent < 100 && send(socket.get(), block.data(), block.size(), MSG_NOSIGNAL) > 0) ++sent;
    EXPECT_LT(sent, 100);
  }
  EXPECT_THAT(Scrape(), StartsWith("HTTP/1.1 200"));
}

TEST_F(MetricsPort, IdleConnectionsMakeRoomForAScrape) {
  std::vector<Descriptor> idle(200);
  for (Descriptor& socket : idle) socket = Descriptor(ConnectToLoopback(port_.port()));
  EXPECT_THAT(Scrape(), StartsWith("HTTP/1.1 200"));
  int still_open = 0;
  for (const Descriptor& socket : idle) {
    ASSERT_TRUE(socket.valid());
    char byte = 0;
    if (recv(socket.get(), &byte, 1, MSG_DONTWAIT) < 0) ++still_open;
  }
  EXPECT_LT(still_open, 16);
}

TEST_F(MetricsPort, ThatIsTakenIsAnError) {
  Program second(command_);
  EXPECT_EQ(second.Wait(), 2);
  EXPECT_THAT(second.err(),
              HasSubstr("cannot serve metrics on " + port_.address() + ": Address already in use"));
}

}  // namespace
}  // namespace kvtrain
