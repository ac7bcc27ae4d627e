#include <array>
#include <numeric>
#include <string>
#include <vector>

#include "kvstore/client/collection_client.h"
#include "kvstore/client/state_operations.h"
#include "tests/sim/blocking_worker.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {
namespace {

// One worker of a job that trains a collection with prefetching, and gives the same gradients to a
// twin of each table through the calls for single tables. Every lookup must match the twins' rows.
class CollectionWorker {
 public:
  CollectionWorker(uint64_t seed, BlockingWorker& worker)
      : worker_(worker),
        catalog_(worker.catalog()),
        shared_(seed),
        own_(shared_.Fork(worker.assignment().rank)) {}

  void Run() {
    Declare();
    for (uint64_t epochs = 2 + shared_.Below(2); epochs > 0; --epochs) {
      for (uint64_t steps = 2 + shared_.Below(5); steps > 0; --steps) Step(/*all_present=*/true);
      // The others' rounds change the rows that a worker which has joined has prefetched.
      for (uint64_t steps = own_.Below(3); steps > 0; --steps) Step(/*all_present=*/false);
      worker_.Join();
      Note(catalog_.Control(proto::Request::JOIN));
    }
    Step(/*all_present=*/true);
  }

 private:
  static constexpr std::array<size_t, 3> kWidths = {3, 1, 8};
  static constexpr uint64_t kIds = 40;

  static std::string NameOfTable(size_t table) { return absl::StrCat("table ", table); }
  static std::string NameOfTwin(size_t table) { return absl::StrCat("twin ", table); }

  void Declare() {
    TableOptions options{.optimizer = optim::Adam{.lr = 0.1}, .init = TableOptions::Init::kZeros};
    if (shared_.Below(4) == 0) options.min_count = 2;
    if (shared_.Below(4) == 0) options.ttl_steps = 2;
    if (shared_.Below(4) == 0) options.compression = {Compression::Type::kBFloat16};
    tables_ = 1 + shared_.Below(kWidths.size());
    Catalog::Keys names;
    for (size_t table = 0; table < tables_; ++table) {
      options.dim = kWidths[table];
      worker_.DeclareTable(names.emplace_back(NameOfTable(table)), options);
      worker_.DeclareTable(NameOfTwin(table), options);
    }
    if (tables_ > 1) worker_.Run(catalog_.DeclareCollection(names));
    collection_ = worker_.Require(catalog_.OpenCollection(names));
    next_ = Plan();
  }

  std::shared_ptr<Operation> Note(const Catalog::Prepared& prepared) {
    std::shared_ptr<Operation> operation = worker_.Require(prepared);
    catalog_.table_order().Note(operation);
    return operation;
  }

  void Await(const Operation& operation) {
    worker_.During("a lookup", [&] {
      worker_.Await([&] { return operation.done; });
      return true;
    });
  }

  // Some tables get no feature, and some get two.
  std::shared_ptr<RoutedLookup> Plan() {
    std::vector<Ids> ids(tables_ + 1);
    std::vector<FeatureIds> features;
    for (Ids& each : ids) {
      each.resize(own_.Below(12));
      for (uint64_t& id : each) id = own_.Below(kIds);
      features.push_back({own_.Below(tables_), each});
    }
    std::shared_ptr<RoutedLookup> lookup = collection_->TakeLookup();
    worker_.Require(lookup->Plan(features));
    planned_.assign(tables_, false);
    for (const FeatureIds& feature : features) planned_[feature.table] = true;
    return lookup;
  }

  void PullAndCheck(RoutedLookup& lookup) {
    collection_->StopRefreshing(lookup);
    for (size_t i = 0; i < lookup.fetch_count(); ++i) Await(lookup.fetch(i));
    if (const auto last = collection_->Complete(lookup, {}); last && !last->parts.empty()) {
      worker_.Run(Note(last));
    }
    for (size_t table = 0; table < tables_; ++table) {
      Floats expected(lookup.rows(table).size());
      if (expected.empty()) continue;
      worker_.Run(catalog_.PullRows(NameOfTwin(table), lookup.ids(table), expected, {}, true));
      EXPECT_TRUE(SameBits({lookup.rows(table).begin(), lookup.rows(table).end()}, expected));
    }
  }

  void Push(RoutedLookup& lookup, const std::vector<bool>& has_feature) {
    for (float& value : lookup.rows()) value = own_.Uniform(1);
    worker_.Detach(Note(catalog_.PushCollection(*collection_, &lookup, lookup.rows(), {})));
    while (const auto refresh = collection_->NextRefresh()) worker_.Detach(Note(refresh));
    for (size_t table = 0; table < tables_; ++table) {
      std::optional<RowSparse> gradient;
      if (has_feature[table]) gradient = RowSparse{lookup.ids(table), lookup.rows(table)};
      worker_.Detach(catalog_.PushRows(NameOfTwin(table), gradient, {}));
    }
  }

  void Barrier() {
    worker_.Require(worker_.Barrier({}));
    Note(catalog_.Control(proto::Request::BARRIER));
  }

  // Worker 0 sets every row of one table, between barriers.
  void Assign() {
    const size_t table = shared_.Below(tables_);
    const Floats rows = RandomFloats(kIds * kWidths[table], shared_.Bits());
    Ids ids(kIds);
    std::iota(ids.begin(), ids.end(), 0);
    proto::Write write;
    write.set_subject(proto::Write::SOME_VALUES);
    Barrier();
    for (const std::string& name : {NameOfTable(table), NameOfTwin(table)}) {
      if (worker_.assignment().rank != 0) break;
      const auto assign = std::make_shared<StateWrite>(*Must(catalog_.FindKey(name)), write);
      worker_.Require(
          assign->PlaceRows(ids, std::as_bytes(std::span(rows)).data(), kWidths[table]));
      worker_.Run(Note(assign));
    }
    Barrier();
  }

  void Step(bool all_present) {
    const std::shared_ptr<RoutedLookup> lookup = next_;
    const std::vector<bool> has_feature = planned_;
    PullAndCheck(*lookup);
    // One prefetch in six is of a batch that never comes.
    for (uint64_t count = own_.Below(6) == 0 ? 2 : 1; count > 0; --count) {
      next_ = Plan();
      if (const auto fetch = collection_->Prefetch(*next_, {})) worker_.Detach(Note(fetch));
    }
    const uint64_t event = all_present ? shared_.Below(10) : UINT64_MAX;
    if (event == 0) Assign();
    if (event != 1) Push(*lookup, has_feature);
    if (event == 2) Push(*lookup, has_feature);
    if (event == 3) Assign();
    // After two failovers, with time for a rebuild between them, a rebuilt copy is the primary.
    if (event == 4 && worker_.assignment().rank == 0) {
      worker_.world().crash_primary(0);
      worker_.Sleep(std::chrono::seconds(15));
    }
  }

  BlockingWorker& worker_;
  Catalog& catalog_;
  // All workers draw the same numbers from the first.
  Random shared_;
  Random own_;
  size_t tables_ = 0;
  CollectionClient* collection_ = nullptr;
  std::shared_ptr<RoutedLookup> next_;
  // Which tables have a feature in `next_`.
  std::vector<bool> planned_;
};

TEST(Simulator, APrefetchedCollectionHasTheBitsOfSingleTables) {
  const auto run = [](uint64_t seed) {
    const auto program = [seed](BlockingWorker& worker) { CollectionWorker(seed, worker).Run(); };
    return Simulate(seed, {.workers = PickWorkers(seed, 1), .program = program});
  };
  EXPECT_GT(ForManySeeds(run)["primaries crashed in a lookup"], 0);
}

}  // namespace
}  // namespace kvtrain::sim
