#include "kvstore/transport/tls_session.h"

#include <map>
#include <set>
#include <string>

#include "kvstore/transport/tls_message.h"
#include "tests/support/checks.h"

namespace kvtrain {
namespace {

Bytes BytesOfText(const std::string& text) { return CopyOf(text.data(), text.size()); }

std::string TextOfBytes(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string Encrypted(TlsSession& session, const std::string& text) {
  const Bytes piece = BytesOfText(text);
  session.Encrypt({&piece, 1});
  return TextOfBytes(session.TakeOutput());
}

std::optional<std::string> Decrypted(TlsSession& session, const std::string& records) {
  const std::optional<Bytes> plaintext = session.Decrypt(BytesOfText(records));
  return plaintext ? std::optional(TextOfBytes(*plaintext)) : std::nullopt;
}

const TlsContext& RightKey() {
  static const TlsContext context(std::string(32, 'k'));
  return context;
}

// Two ends that have tried the handshake.
struct SessionPair {
  explicit SessionPair(const TlsContext& of_client = RightKey(),
                       const TlsContext& of_server = RightKey(), const char* identity = "queue 0")
      : client(of_client, TlsSession::Role::kClient, identity),
        server(of_server, TlsSession::Role::kServer, "queue 0") {
    Decrypted(server, client_hello = TextOfBytes(client.TakeOutput()));
    Decrypted(client, server_hello = TextOfBytes(server.TakeOutput()));
    Decrypted(server, finished = TextOfBytes(client.TakeOutput()));
  }

  TlsSession client;
  TlsSession server;
  std::string client_hello;
  std::string server_hello;
  std::string finished;
};

size_t BigEndianAt(const std::string& bytes, size_t at) {
  return static_cast<size_t>(static_cast<uint8_t>(bytes.at(at)) << 8 |
                             static_cast<uint8_t>(bytes.at(at + 1)));
}

TEST(TlsSession, CarriesAnyLengthBothWays) {
  SessionPair pair;
  ASSERT_TRUE(pair.client.established() && pair.server.established());
  for (const size_t size : {1, 100, 16'383, 16'384, 16'385, 300'000}) {
    const Floats noise = RandomFloats(size, size);
    const std::string text(reinterpret_cast<const char*>(noise.data()), size);
    EXPECT_TRUE(Decrypted(pair.server, Encrypted(pair.client, text)) == text) << size;
    EXPECT_TRUE(Decrypted(pair.client, Encrypted(pair.server, text)) == text) << size;
  }
}

TEST(TlsSession, NeedsTheSameKeyAndQueue) {
  const TlsContext wrong(std::string(32, 'x'));
  for (const SessionPair& pair : {SessionPair(wrong), SessionPair(RightKey(), wrong),
                                  SessionPair(RightKey(), RightKey(), "queue 1")}) {
    EXPECT_FALSE(pair.client.established());
    EXPECT_FALSE(pair.server.established());
  }
}

// The ServerHello of RFC 8446, section 4.1.3.
TEST(TlsSession, UsesAesGcmAndAFreshKeyExchange) {
  constexpr size_t kSessionIdAt = 5 + 4 + 2 + 32;
  constexpr size_t kPreSharedKey = 41;
  constexpr size_t kKeyShare = 51;
  std::set<std::string> key_shares;
  for (int session = 0; session < 2; ++session) {
    const std::string hello = SessionPair().server_hello;
    size_t at = kSessionIdAt + 1 + static_cast<uint8_t>(hello.at(kSessionIdAt));
    EXPECT_EQ(BigEndianAt(hello, at), 0x1301);
    std::map<size_t, std::string> extensions;
    for (at += 5; at < 5 + BigEndianAt(hello, 3); at += 4 + BigEndianAt(hello, at + 2)) {
      extensions[BigEndianAt(hello, at)] = hello.substr(at + 4, BigEndianAt(hello, at + 2));
    }
    EXPECT_TRUE(extensions.contains(kPreSharedKey));
    EXPECT_GE(extensions[kKeyShare].size(), 32);
    key_shares.insert(extensions[kKeyShare]);
  }
  EXPECT_EQ(key_shares.size(), 2);
}

// Under a key and a nonce that were used before, the same text would give the same ciphertext.
TEST(TlsSession, RepeatsNoCiphertextAcrossMessagesDirectionsKeysOrSessions) {
  const TlsContext often(std::string(32, 'k'), /*records_per_key=*/3);
  const std::string text(64, 'a');
  constexpr size_t kTagBytes = 16;
  std::set<std::string> seen;
  for (int session = 0; session < 3; ++session) {
    SessionPair pair(often, often);
    for (int i = 0; i < 20; ++i) {
      for (TlsSession* end : {&pair.client, &pair.server}) {
        const std::string records = Encrypted(*end, text);
        EXPECT_TRUE(seen.insert(records.substr(records.size() - kTagBytes - 32, 32)).second);
      }
    }
  }
}

TEST(TlsSession, RenewsItsKeysAtTheLimit) {
  const TlsContext often(std::string(32, 'k'), /*records_per_key=*/4);
  SessionPair pair(often, often);
  for (const auto& [from, to] :
       {std::pair(&pair.client, &pair.server), std::pair(&pair.server, &pair.client)}) {
    std::vector<int> renewed_at;
    for (int i = 0; i < 13; ++i) {
      const std::string records = Encrypted(*from, "text");
      // A KeyUpdate is a record of its own.
      if (5 + BigEndianAt(records, 3) < records.size()) renewed_at.push_back(i);
      EXPECT_EQ(Decrypted(*to, records), "text");
    }
    EXPECT_THAT(renewed_at, ElementsAre(4, 8, 12));
  }
}

TEST(TlsSession, RefusesRecordsThatAreReplayedReorderedReflectedOrAnotherSessions) {
  SessionPair replayed;
  const std::string once = Encrypted(replayed.client, "one");
  EXPECT_EQ(Decrypted(replayed.server, once), "one");
  EXPECT_EQ(Decrypted(replayed.server, once), std::nullopt);

  SessionPair reordered;
  const std::string first = Encrypted(reordered.client, "one");
  EXPECT_EQ(Decrypted(reordered.server, Encrypted(reordered.client, "two")), std::nullopt);
  EXPECT_EQ(Decrypted(reordered.server, first), std::nullopt);

  SessionPair reflected;
  EXPECT_EQ(Decrypted(reflected.client, Encrypted(reflected.client, "one")), std::nullopt);

  SessionPair other;
  EXPECT_EQ(Decrypted(other.server, once), std::nullopt);
}

TEST(TlsSession, RefusesAReplayedHandshake) {
  const SessionPair recorded;
  TlsSession server(RightKey(), TlsSession::Role::kServer, "queue 0");
  EXPECT_EQ(Decrypted(server, recorded.client_hello), "");
  EXPECT_EQ(Decrypted(server, recorded.finished), std::nullopt);
  EXPECT_FALSE(server.established());

  TlsSession client(RightKey(), TlsSession::Role::kClient, "queue 0");
  EXPECT_EQ(Decrypted(client, recorded.server_hello), std::nullopt);
}

// A record whose length has grown only waits for more.
TEST(TlsSession, GivesNothingOfARecordWithAnyByteAltered) {
  for (size_t at = 0, size = 1; at < size; ++at) {
    SessionPair pair;
    std::string records = Encrypted(pair.client, "text");
    size = records.size();
    records[at] ^= 4;
    EXPECT_EQ(Decrypted(pair.server, records).value_or(""), "") << at;
  }
}

Message MessageOfFrames(const std::vector<size_t>& sizes) {
  Message message;
  for (const size_t size : sizes) {
    message.frames.push_back(BytesOfText(std::string(size, static_cast<char>(size))));
  }
  return message;
}

TEST(TlsSession, RefusesRecordsThatAreNotExactlyOneMessage) {
  for (const bool joined : {false, true}) {
    SessionPair pair;
    EncryptMessage(pair.client, MessageOfFrames({40'000}));
    if (joined) EncryptMessage(pair.client, MessageOfFrames({}));
    const std::string records = TextOfBytes(pair.client.TakeOutput());
    const size_t size = joined ? records.size() : 5 + BigEndianAt(records, 3);
    EXPECT_FALSE(DecryptMessage(pair.server, BytesOfText(records.substr(0, size))));
  }
}

TEST(Packing, JoinsSmallFramesAndCopiesNoLargeOne) {
  const Message message = MessageOfFrames({5, 0, 10, 11, 12, 0, 3, 4});
  const std::vector<Bytes> pieces = Pack(message, 10);
  ASSERT_EQ(pieces.size(), 4);
  EXPECT_EQ(pieces[1].data(), message.frames[3].data());
  const std::vector<Bytes> parts = Unpack(pieces);
  ASSERT_EQ(parts.size(), 1 + message.frames.size());
  EXPECT_EQ(TextOfBytes(parts[0]), message.header.SerializeAsString());
  for (size_t i = 0; i < message.frames.size(); ++i) {
    EXPECT_EQ(TextOfBytes(parts[1 + i]), TextOfBytes(message.frames[i]));
  }
}

TEST(Packing, RefusesPiecesThatDoNotFitTheirSizes) {
  const std::string whole = TextOfBytes(Pack(MessageOfFrames({5, 9}), 10).at(0));
  const auto parts = [](const std::vector<Bytes>& pieces) { return Unpack(pieces).size(); };
  EXPECT_EQ(parts({BytesOfText(whole)}), 3);
  EXPECT_EQ(parts({}), 0);
  EXPECT_EQ(parts({BytesOfText(whole + "x")}), 0);
  EXPECT_EQ(parts({BytesOfText(whole), BytesOfText("x")}), 0);
  for (size_t at = 0; at < whole.size(); ++at)
    EXPECT_EQ(parts({BytesOfText(whole.substr(0, at))}), 0);
  for (size_t at = 0; at < 4 * sizeof(uint64_t); ++at) {
    std::string damaged = whole;
    damaged[at] = '\xff';
    EXPECT_EQ(parts({BytesOfText(damaged)}), 0) << at;
  }
}

}  // namespace
}  // namespace kvtrain
