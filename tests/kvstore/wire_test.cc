#include <cstdlib>

#include "kvstore/blob/aws_settings.h"
#include "kvstore/blob/blob.h"
#include "kvstore/transport/address.h"
#include "kvstore/wire/key_layout.h"
#include "kvstore/wire/request_specs.h"
#include "tests/support/checks.h"
#include "tests/support/cores.h"
#include "tests/support/files.h"

namespace kvtrain {
namespace {

proto::KeySpec SpecOf(proto::KeySpec::Layout layout, const Ids& shape) {
  proto::KeySpec spec;
  spec.set_layout(layout);
  spec.set_chunk_values(512);
  spec.mutable_shape()->Add(shape.begin(), shape.end());
  return spec;
}

TEST(KeyLayout, CutsAKeyIntoChunksThatGoRoundThePartitions) {
  const KeyLayout layout =
      Must(KeyLayout::Create("w", SpecOf(proto::KeySpec::DENSE, {5, 205}), 48));
  EXPECT_EQ(layout.chunks(), 3);
  EXPECT_EQ(layout.ChunkValues(1), 512);
  EXPECT_EQ(layout.ChunkValues(2), 1);
  EXPECT_EQ(layout.PartitionOfChunk(2), (layout.PartitionOfChunk(0) + 2) % 48);
}

TEST(KeyLayout, KeepsRowsWholeWithinAChunk) {
  const KeyLayout layout =
      Must(KeyLayout::Create("e", SpecOf(proto::KeySpec::ROW_SPARSE, {99, 100}), 48));
  EXPECT_EQ(layout.PartitionOfRow(4), layout.PartitionOfChunk(0));
  EXPECT_EQ(layout.PartitionOfRow(5), layout.PartitionOfChunk(1));
}

TEST(KeyLayout, SpreadsIdsThatShareTheirLowBits) {
  const KeyLayout layout = Must(KeyLayout::Create("t", SpecOf(proto::KeySpec::TABLE, {1}), 48));
  std::vector<int> rows(48);
  for (uint64_t i = 0; i < 480'000; ++i) ++rows[layout.PartitionOfRow(i * 48 << 20)];
  EXPECT_THAT(rows, Each(testing::AllOf(testing::Gt(9500), testing::Lt(10500))));
}

TEST(KeyLayout, RefusesWhatIsPastALimit) {
  const auto create = [](const std::string& name, proto::KeySpec::Layout layout, const Ids& shape) {
    return KeyLayout::Create(name, SpecOf(layout, shape), 48);
  };
  EXPECT_ERROR(create("", proto::KeySpec::DENSE, {1}), "from 1 to 1024 bytes");
  EXPECT_ERROR(create("w", proto::KeySpec::DENSE, {1ULL << 32, 1ULL << 32}), "at most");
  EXPECT_ERROR(create("t", proto::KeySpec::TABLE, {0}), "a row has from 1 to");
}

TEST(Wire, OptimizersTravelWithEverySetting) {
  for (size_t kind = 0; kind < std::variant_size_v<optim::Optimizer>; ++kind) {
    PushSpec push{.optimizer = optim::OptimizerAt(kind)};
    std::vector<double> sent;
    optim::ForEachSetting(*push.optimizer, [&](const char* /*name*/, auto& setting) {
      if constexpr (std::is_same_v<decltype(setting), double&>) {
        setting = 1 / (3.0 + static_cast<double>(sent.size()));
      }
      sent.push_back(setting);
    });
    proto::Push message;
    ToProto(push, message);
    const optim::Optimizer received = *Must(FromProto(message)).optimizer;
    std::vector<double> settings;
    optim::ForEachSetting(received,
                          [&](const char* /*name*/, double value) { settings.push_back(value); });
    EXPECT_EQ(received.index(), kind);
    EXPECT_EQ(settings, sent);
  }
}

TEST(Wire, AMessageNeedsItsVersionAndItsFrames) {
  Message message;
  message.header.mutable_replies()->add_replies()->set_has_frame(true);
  EXPECT_ERROR(OverTheWire(message), "announces 1 frames but has 0");
  message.header.set_version(9);
  EXPECT_ERROR(OverTheWire(message), "protocol version 9");
  EXPECT_ERROR(ParseMessage(Misaligned("\xff\xff", 2), {}), "malformed");
}

TEST(Wire, RanksAreNamedInWords) {
  EXPECT_EQ(NameRanks(proto::ROLE_WORKER, {2}), "worker 2");
  EXPECT_EQ(NameRanks(proto::ROLE_SERVER, {0, 2, 5}), "servers 0, 2 and 5");
  EXPECT_EQ(NameRanks(proto::ROLE_WORKER, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}),
            "workers 0, 1, 2, 3, 4, 5, 6, 7 and 2 more");
}

TEST(Address, IsParsedAndAdvertised) {
  EXPECT_EQ(Must(HostPort::Parse("[::1]:80")).host, "::1");
  for (const char* bad : {"host", ":80", "host:", "host:65536", "host:-1"}) {
    EXPECT_ERROR(HostPort::Parse(bad), "is not HOST:PORT");
  }
  EXPECT_EQ(Advertised("127.0.0.1:7", ""), "127.0.0.1:7");
  EXPECT_EQ(Advertised("127.0.0.1:7", "name"), "name:7");
  EXPECT_EQ(Advertised("127.0.0.1:7", "name:8"), "name:8");
  EXPECT_EQ(Advertised("127.0.0.1:7", "::1"), "[::1]:7");
}

TEST(Address, OfAnObjectHasOneSpelling) {
  for (const char* url : {"s3://b/x/y", "s3:/b/x/y", "s3://b//x/./z/../y/"}) {
    EXPECT_EQ(blob::Absolute(url).native(), "s3://b/x/y");
  }
  EXPECT_EQ(blob::Absolute("s3://b/").native(), "s3://b");
  EXPECT_FALSE(blob::IsRemote("s3/b"));
}

TEST(Address, OfAnObjectStoreComesFromTheVariablesAndThenTheProfile) {
  const Scratchpad pad;
  const std::string config = pad.Write("config",
                                       "[default]\r\n"
                                       "endpoint_url = http://default # ours\r\n"
                                       "; endpoint_url = http://comment\r\n"
                                       "[profile  aws]\n"
                                       "s3 =\n"
                                       "  max_attempts = none\n"
                                       "[profile lab]\n"
                                       "endpoint_url=http://lab\n"
                                       "services = lab\n"
                                       "max_attempts = 3\n"
                                       "[services lab]\n"
                                       "s3 =\n"
                                       "  endpoint_url = http://lab-s3\n"
                                       "sts =\n"
                                       "  endpoint_url = http://lab-sts\n");
  const auto unset = [] {
    for (const char* name : {"AWS_CONFIG_FILE", "AWS_DEFAULT_PROFILE", "AWS_PROFILE",
                             "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_MAX_ATTEMPTS"}) {
      unsetenv(name);
    }
  };
  const auto with = [](const char* name, const std::string& value) {
    setenv(name, value.c_str(), 1);
    return blob::ReadAwsSettings();
  };
  unset();
  EXPECT_EQ(Must(with("AWS_CONFIG_FILE", config)).endpoint, "http://default");
  EXPECT_EQ(Must(with("AWS_PROFILE", "aws")).endpoint, "");
  EXPECT_EQ(Must(with("AWS_PROFILE", "lab")).endpoint, "http://lab-s3");
  EXPECT_EQ(Must(with("AWS_PROFILE", "lab")).max_attempts, 3);
  EXPECT_EQ(Must(with("AWS_ENDPOINT_URL", "http://any")).endpoint, "http://any");
  EXPECT_EQ(Must(with("AWS_ENDPOINT_URL_S3", "http://s3")).endpoint, "http://s3");
  EXPECT_ERROR(with("AWS_MAX_ATTEMPTS", "0"), "AWS_MAX_ATTEMPTS must be");
  unset();
}

}  // namespace
}  // namespace kvtrain
