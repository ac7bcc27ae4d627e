// Writes the fuzzers' starting inputs to the folder argv[1]: valid files, and what real cores say.
#include <deque>
#include <fstream>

#include "kvstore/client/catalog.h"
#include "kvstore/client/client_core.h"
#include "kvstore/client/collection_client.h"
#include "kvstore/client/gather_operation.h"
#include "kvstore/client/state_operations.h"
#include "kvstore/format/manifest.h"
#include "scheduler/scheduler_core.h"
#include "server/server_core.h"
#include "tests/fuzz/conversation.h"
#include "tests/support/checks.h"
#include "tests/support/files.h"

namespace kvtrain {
namespace {

// Records both directions while two workers make the same calls.
class Recorder {
 public:
  explicit Recorder(proto::KeySpec::Mode mode) {
    for (int rank = 0; rank < kFuzzWorkers; ++rank) {
      const Assignment job = OneServerJob(rank, kFuzzWorkers, kFuzzPartitions);
      catalogs_.emplace_back(mode, Options{.on_warning = [](const std::string& /*text*/) {}}, job);
      clients_.emplace_back(job, 256, std::chrono::seconds(1));
    }
  }

  template <typename Prepare>
  void Call(Prepare prepare) {
    for (size_t rank = 0; rank < clients_.size(); ++rank) {
      clients_[rank].Submit(Must(Catalog::Prepared(prepare(catalogs_[rank]))));
      now_ += std::chrono::seconds(1);
      for (const auto& sent : clients_[rank].Flush(now_)) {
        AppendMessage(sent.message, bytes_);
        for (const auto& [route, reply, shared] :
             server_.OnMessage(std::to_string(rank), sent.message)) {
          AppendMessage(reply, bytes_);
          clients_[std::stoul(route)].OnMessage(0, reply, now_).IgnoreError();
        }
      }
    }
  }

  const std::string& bytes() const { return bytes_; }

 private:
  ServerCore server_{OneServerJob(0, kFuzzWorkers, kFuzzPartitions)};
  std::deque<Catalog> catalogs_;
  std::deque<ClientCore> clients_;
  Time now_;
  std::string bytes_;
};

// Reads and writes of the state of key "w", whose rows have two values.
void RecordStateCalls(Recorder& recorder, size_t variant) {
  const Floats values = RandomFloats(1024, 2);
  const auto* bytes = reinterpret_cast<const std::byte*>(values.data());
  recorder.Call([&](Catalog& catalog) -> Catalog::Prepared {
    Key& key = *Must(catalog.FindKey("w"));
    proto::Write write;
    write.set_subject(static_cast<proto::Write::Subject>(variant % 4));
    write.mutable_state()->set_width(key.layout.is_dense() ? 1 : 2);
    const auto operation = std::make_shared<StateWrite>(key, write);
    if (!key.layout.is_dense()) {
      KVTRAIN_TRY(operation->PlaceRows(Ids{0, 2}, bytes, 2));
    } else if (write.subject() == proto::Write::SOME_VALUES) {
      KVTRAIN_TRY(operation->PlaceDenseRows(Ids{0, 2}, bytes));
    } else {
      operation->PlaceArrays(bytes, 1);
    }
    return operation;
  });
  recorder.Call([&](Catalog& catalog) -> Catalog::Prepared {
    const auto subject =
        static_cast<proto::Pull::Subject>(proto::Pull::CHANGED_IDS + variant / 4 % 4);
    return std::make_shared<StateRead>(*Must(catalog.FindKey("w")), subject);
  });
}

// Each `variant` has its own mode, optimizer, codec and kind of key.
std::string DataConversation(size_t variant) {
  const auto type =
      variant < 30 ? static_cast<Compression::Type>(variant % 5) : Compression::Type::kTopK;
  const size_t size =
      type == Compression::Type::kTwoBitAuto || type == Compression::Type::kTopK ? 1024 : 6;
  const bool is_table = variant % 4 == 3;
  const InitOptions init{.shape = {size / 2, 2}, .row_sparse = variant % 8 == 1};
  const Floats values = RandomFloats(size, 1);
  const Ids ids = {1, 2, 1};
  Floats out(size);
  const std::span<float> rows = std::span(out).first(6);

  Recorder recorder(static_cast<proto::KeySpec::Mode>(variant % 3));
  recorder.Call([&](Catalog& catalog) {
    catalog.SetCompression({type}, {}).IgnoreError();
    if (variant % 9 != 0) catalog.SetOptimizer(*optim::OptimizerAt(variant % 7), {}).IgnoreError();
    return is_table ? catalog.ClaimTable("w", {.dim = 2}) : catalog.ClaimKey("w", values, init);
  });
  recorder.Call([&](Catalog& catalog) { return catalog.Init("w", values); });
  if (variant % 6 == 0) {
    recorder.Call([](Catalog& catalog) { return catalog.ClaimTag("tag"); });
    recorder.Call([](Catalog& catalog) -> Catalog::Prepared {
      return Gather(kFuzzWorkers, "bytes", /*piece_bytes=*/4)
          .NextRound(*Must(catalog.FindKey(KeyLayout::NameOfTag("tag"))));
    });
  }
  for (const auto action : {proto::Request::BARRIER, proto::Request::JOIN, proto::Request::LEAVE}) {
    if (is_table || init.row_sparse) {
      recorder.Call([&](Catalog& catalog) {
        return catalog.PushRows("w", RowSparse{ids, rows}, {});
      });
      recorder.Call([&](Catalog& catalog) { return catalog.PullRows("w", ids, rows, {}, true); });
      recorder.Call(
          [&](Catalog& catalog) { return catalog.PullAllRows("w", proto::Pull::ALL_ROWS); });
    } else {
      recorder.Call(
          [&](Catalog& catalog) { return catalog.Push("w", values, {.weight = 2}, out); });
    }
    if (action == proto::Request::BARRIER) RecordStateCalls(recorder, variant);
    recorder.Call([&](Catalog& catalog) { return catalog.Control(action); });
  }
  return recorder.bytes();
}

// A prefetch of two tables, a push, and the pull of the rows that it has changed.
std::string CollectionConversation(Compression::Type type) {
  const Catalog::Keys names = {"t", "u"};
  const auto open = [&](Catalog& catalog) { return Must(catalog.OpenCollection(names)); };
  Recorder recorder(proto::KeySpec::SYNC);
  for (const std::string& name : names) {
    const TableOptions options{.dim = 2, .optimizer = optim::Adam{}, .compression = {type}};
    recorder.Call([&](Catalog& catalog) { return catalog.ClaimTable(name, options); });
    recorder.Call([&](Catalog& catalog) { return catalog.Init(name, {}); });
  }
  recorder.Call([&](Catalog& catalog) { return catalog.DeclareCollection(names); });
  recorder.Call([&](Catalog& catalog) {
    return open(catalog)->Prefetch(*PlanFuzzLookup(*open(catalog)), {});
  });
  recorder.Call([&](Catalog& catalog) {
    const std::shared_ptr<RoutedLookup> lookup = PlanFuzzLookup(*open(catalog), /*last_id=*/2);
    return catalog.PushCollection(*open(catalog), lookup.get(), RandomFloats(8, 1), {});
  });
  recorder.Call([&](Catalog& catalog) { return open(catalog)->NextRefresh(); });
  return recorder.bytes();
}

// What a primary sends its learner: the snapshot of a partition with an open round, and its end.
std::string RebuildConversation() {
  ServerCore primary(ReplicatedJob(1));
  const Floats rows = RandomFloats(8, 1);
  std::string bytes;
  for (uint32_t rank = 0; rank < kFuzzWorkers; ++rank) {
    Assignment job = OneServerJob(rank, kFuzzWorkers, kFuzzPartitions);
    job.membership = primary.assignment().membership;
    Catalog catalog(proto::KeySpec::SYNC, {}, job);
    ClientCore client(job, 1 << 20, std::chrono::seconds(1));
    client.Submit(Must(catalog.ClaimTable("t", {.dim = 2, .optimizer = optim::Adam{}})));
    client.Submit(Must(catalog.Init("t", {})));
    client.Submit(Must(catalog.PushRows("t", RowSparse{Ids{1, 2, 3, 4}, rows}, {})));
    for (const auto& [server, message] : client.Flush(Time())) {
      if (server == 1) primary.OnMessage("route", message);
    }
    primary.OnMembership(WithLearner(job.membership), Time());
    for (const auto& sent : primary.Flush(Time())) AppendMessage(sent.message, bytes);
  }
  return bytes;
}

std::string ControlConversation() {
  SchedulerCore scheduler({kFuzzWorkers, 1, kFuzzPartitions}, std::chrono::seconds(10), {}, Time());
  std::string bytes;
  for (const proto::Phase phase : {proto::PHASE_STARTING, proto::PHASE_FINISHED}) {
    for (int i = 0; i <= kFuzzWorkers; ++i) {
      Message message;
      proto::Node& node = *message.header.mutable_heartbeat()->mutable_node();
      node.set_role(i == kFuzzWorkers ? proto::ROLE_SERVER : proto::ROLE_WORKER);
      node.set_incarnation(i + 1);
      node.set_phase(phase);
      if (i == 0) node.set_rank(1);
      AppendMessage(message, bytes);
      scheduler.OnMessage("route", message, Time());
      for (const RoutedMessage& sent : scheduler.TakeOutgoing()) AppendMessage(sent.message, bytes);
    }
    Message query;
    query.header.mutable_status_query();
    AppendMessage(query, bytes);
    query.header.mutable_exit_report()->set_rank(1);
    AppendMessage(query, bytes);
  }
  return bytes;
}

// Without the checksum and what follows it.
std::string ManifestStart() {
  checkpoint::Manifest manifest{.partitions = {{"file", 1, "0", true}}, .base = {"base", "0"}};
  manifest.keys["t"].spec.add_shape(2);
  manifest.workers[0] = {{"file", 1, "0"}, true};
  const std::string text = manifest.ToText();
  return text.substr(0, text.size() - 20);
}

// A delta of table "t", with rows of two floats.
std::string PartitionFile() {
  const std::vector<int64_t> values = {0, 0, 0, 0, 0, 0, -1, 5, 3, 7, 7, 0, 0};
  const std::vector<TensorExtent> tensors = {{"t/0/counters", "I64", {6}, 48},
                                             {"t/0/ids", "I64", {2}, 16},
                                             {"t/0/dropped_ids", "I64", {1}, 8},
                                             {"t/0/touched", "I64", {2}, 16},
                                             {"t/0/rows", "F32", {2, 2}, 16}};
  return SafetensorsHeader(tensors, {})
      .append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(int64_t));
}

// For the fixtures that request_fuzzer.cc serves.
std::vector<std::string> ServeRequests() {
  using namespace std::string_literals;
  return {R"(/predict
{"rows":[{"City":"Ly\u00f6n","count":1,"note":"my card","price":2.5e0,"x":[{}]},
         {"city":null,"count":true,"note":"","price":NaN}]})",
          "/predict\n"s + R"({"rows":[{"1":0.5,"18446744073709551615":-2},{}]})",
          "/predict\n"s + R"({"rows":[[[255,0],[10,20.0]]]})",
          "/tables/w%65ight/lookup\n"s + R"({"ids":[1,-1,"18446744073709551615",2.0]})",
          R"(/v2/models/m/versions/0/infer
{"id":"a","parameters":{"binary_data_output":true},"inputs":[
{"name":"city","shape":[2],"datatype":"BYTES","parameters":{"binary_data_size":9}},
{"name":"count","shape":[2,1],"datatype":"FP16","parameters":{"binary_data_size":4}},
{"name":"note","shape":[2],"datatype":"BYTES","data":["a b",null]},
{"name":"price","shape":[2,1],"datatype":"FP32","data":[[0.5],[1]]}]})" +
              "\0\1\0\0\0a\0\0\0\0\0\x3c\0\x7e"s,
          R"(/v2/models/m/infer
{"inputs":[{"name":"image","shape":[1,2,2],"datatype":"UINT8","data":[1,2,3,4]}],
"outputs":[{"name":"prediction","parameters":{"binary_data":false}}]})",
          "/v2/models/m%20/ready",
          "/v2/models/m",
          "/tables"};
}

void WriteFolder(const std::filesystem::path& folder, const std::vector<std::string>& inputs) {
  std::filesystem::remove_all(folder);
  std::filesystem::create_directories(folder);
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::ofstream(folder / std::to_string(i), std::ios::binary) << inputs[i];
  }
}

void WriteCorpus(const std::filesystem::path& corpus) {
  std::vector<std::string> conversations = {ControlConversation(), RebuildConversation()};
  for (size_t variant = 0; variant < 36; ++variant)
    conversations.push_back(DataConversation(variant));
  for (const auto type : {Compression::Type::kNone, Compression::Type::kTwoBitAuto})
    conversations.push_back(CollectionConversation(type));
  WriteFolder(corpus / "message", conversations);
  WriteFolder(corpus / "request", ServeRequests());

  const std::string text = "\xEF\xBB\xBF+1 qid:3 7:0.5\t2:-1e3 # note\r\n\n-1.0\r0 1:1";
  const std::string images = IdxFile({2, 1, 3}, "abcdef");
  const std::string table = "Title\r\nx;Y\r\n\"a\r\n\"\"b\";1\r\n;\r\n2.5;no\r\n?;1";
  const std::string amounts = "x;É;y\n1.234;Straße;$1,5\n(2 000,5 €);STRASSE;2\n9e99;NA;-3\n";
  const std::string utf16("\xff\xfex\0,\0y\0\n\0\xe9\0,\0a\0\n\0b\0,\0b\0", 24);
  WriteFolder(corpus / "file",
              {amounts, amounts + "\n", amounts + "\n\n", utf16, table, Gzip(table), "1,a\n2,b\n",
               Zstd(table), "x,y\n2024-03-31T13:45:00+02:00,1\n31/3/24 1:45 PM,0\n",
               "Sun, 31 Mar 2024 13:45:00 GMT", R"(["a\"b", 'c', d|e])",
               "{\"x\": {\"a\": [1, NaN]}, \"y\": 1}\n{\"y\": 0, \"z\": \"a\"}", text, Gzip(text),
               images, Gzip(images), IdxFile({2}, "\1\2"), ManifestStart(), PartitionFile()});
}

}  // namespace
}  // namespace kvtrain

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  kvtrain::WriteCorpus(argv[1]);
  return 0;
}
