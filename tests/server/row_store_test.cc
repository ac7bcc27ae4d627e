#include "server/storage/row_store.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <set>

#include "server/storage/disk/disk.h"
#include "tests/server/stores.h"
#include "tests/support/files.h"

namespace kvtrain {
namespace {

// The rules for admitting and dropping rows, stated as plainly as possible.
class PlainTable {
 public:
  explicit PlainTable(proto::KeySpec spec) : spec_(std::move(spec)) {}

  void Step(const std::set<uint64_t>& ids) {
    ++step_;
    for (const uint64_t id : ids) {
      const bool admitted = rows_.contains(id) || candidates_[id].count + 1 >= spec_.min_count();
      if (admitted) candidates_.erase(id);
      Entry& entry = (admitted ? rows_ : candidates_)[id];
      entry = {entry.count + 1, step_};
    }
    Drop(rows_, spec_.max_rows());
    Drop(candidates_, 4 * spec_.max_rows());
  }

  // By id, the pushes that each row has had since it was stored.
  std::map<uint64_t, float> rows() const {
    std::map<uint64_t, float> counts;
    for (const auto& [id, entry] : rows_) counts[id] = static_cast<float>(entry.count);
    return counts;
  }

  size_t dropped = 0;

 private:
  struct Entry {
    uint32_t count = 0;
    uint64_t last_step = 0;
  };

  void Drop(std::map<uint64_t, Entry>& entries, size_t most) {
    dropped += std::erase_if(entries, [&](const auto& each) {
      return spec_.ttl_steps() != 0 && step_ - each.second.last_step >= spec_.ttl_steps();
    });
    for (; most != 0 && entries.size() > most; ++dropped) {
      entries.erase(std::min_element(entries.begin(), entries.end(), [](auto& a, auto& b) {
        return a.second.last_step < b.second.last_step;
      }));
    }
  }

  const proto::KeySpec spec_;
  uint64_t step_ = 0;
  std::map<uint64_t, Entry> rows_;
  std::map<uint64_t, Entry> candidates_;
};

// Each row has one value.
Round::Term TermOf(const Ids& ids, const Floats& rows) {
  const auto frame = std::make_shared<std::vector<std::byte>>(ids.size() * 12);
  for (size_t i = 0; i < ids.size(); ++i) {
    StoreAt(frame->data(), i, ids[i]);
    StoreAt(frame->data() + ids.size() * 8, i, rows[i]);
  }
  return {{}, {frame, frame->data(), frame->size()}};
}

std::map<uint64_t, float> StoredRows(RowStore& store) {
  proto::Reply reply;
  const Bytes frame = store.Read({proto::Pull::ALL_ROWS}, {}, 0, reply);
  const size_t count = frame.size() / 12;
  std::map<uint64_t, float> rows;
  for (size_t i = 0; i < count; ++i) {
    rows[LoadAt<uint64_t>(frame.data(), i)] = LoadAt<float>(frame.data() + count * 8, i);
  }
  return rows;
}

TEST(RowStore, AdmitsExpiresAndEvictsByTheRules) {
  size_t dropped = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    proto::KeySpec spec;
    spec.set_layout(proto::KeySpec::TABLE);
    spec.add_shape(1);
    spec.set_min_count(random.Below(4));
    spec.set_ttl_steps(random.Below(2) * random.Below(8));
    spec.set_max_rows(random.Below(2) * random.Below(20));
    const KeyLayout layout = Must(KeyLayout::Create("t", spec, 1));
    MemoryBudget budget(std::nullopt);
    RowStore store(layout, 0, budget);
    PlainTable plain(spec);
    Scratch scratch;
    for (int step = 0; step < 40; ++step) {
      Ids ids(random.Below(15));
      for (uint64_t& id : ids) id = Scramble(random.Below(50));
      const std::set<uint64_t> distinct(ids.begin(), ids.end());
      ids.assign(distinct.rbegin(), distinct.rend());
      // This adds 1 to each row.
      ASSERT_OK(store.Apply({{TermOf(ids, Floats(ids.size(), -1))}, optim::SGD{.lr = 1}}, scratch));
      plain.Step(distinct);
      ASSERT_EQ(StoredRows(store), plain.rows()) << "seed " << seed << ", step " << step;
    }
    dropped += plain.dropped;
  }
  EXPECT_GT(dropped, 1000);
}

TEST(RowStore, SumsRowsWhereverTheirIdsRecur) {
  proto::KeySpec spec;
  spec.set_layout(proto::KeySpec::TABLE);
  spec.add_shape(1);
  const KeyLayout layout = Must(KeyLayout::Create("t", spec, 1));
  MemoryBudget budget(std::nullopt);
  Scratch scratch;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    Round round;
    std::map<uint64_t, float> sums;
    for (int worker = 0; worker < 3; ++worker) {
      Ids ids(random.Below(20));
      Floats rows(ids.size());
      for (size_t i = 0; i < ids.size(); ++i) {
        ids[i] = random.Below(30);
        rows[i] = static_cast<float>(random.Below(1000));
        sums[ids[i]] += rows[i];
      }
      round.terms.push_back(TermOf(ids, rows));
    }
    RowStore store(layout, 0, budget);
    ASSERT_OK(store.Apply(round, scratch));
    ASSERT_EQ(StoredRows(store), sums) << "seed " << seed;
  }
}

TEST(RowStore, StepsFarBelowABf16sSpacingAddUp) {
  constexpr size_t kWidth = 1000;
  proto::KeySpec spec;
  spec.set_layout(proto::KeySpec::TABLE);
  spec.add_shape(kWidth);
  spec.set_row_dtype(proto::ENCODING_BFLOAT16);
  const KeyLayout layout = Must(KeyLayout::Create("t", spec, 1));
  MemoryBudget budget(std::nullopt);
  Scratch scratch;
  RowStore store(layout, 0, budget);
  Floats values(kWidth, 1);
  values[0] = INFINITY;
  values[1] = NAN;
  ASSERT_OK(store.Apply({{{{}, RowsFrame({7}, values)}}}, scratch));
  // The spacing at 1 is 78 such steps.
  const Round round{{{{}, RowsFrame({7}, Floats(kWidth, -1e-4F))}}, optim::SGD{.lr = 1}};
  for (int step = 0; step < 1000; ++step) ASSERT_OK(store.Apply(round, scratch));

  proto::Reply reply;
  const Bytes row = store.Read({}, RowsFrame({7}), 0, reply);
  EXPECT_EQ(LoadAt<float>(row.data(), 0), INFINITY);
  EXPECT_TRUE(std::isnan(LoadAt<float>(row.data(), 1)));
  double sum = 0;
  for (size_t i = 2; i < kWidth; ++i) sum += LoadAt<float>(row.data(), i);
  // A value's deviation is 0.028, and the mean's 0.0009.
  EXPECT_NEAR(sum / (kWidth - 2), 1.1, 0.004);
}

// The same random calls to a store in memory and to one on a disk, whose cache has about 100 rows.
class TwinStores {
 public:
  TwinStores(uint64_t seed, std::shared_ptr<Disk> disk)
      : random_(seed), layout_(RandomLayout()), disk_(std::move(disk)) {
    for (size_t i = 0; i < twins_.size(); ++i) twins_[i].store = NewStore(i);
  }

  void Act() {
    const Ids ids = RandomIds();
    const Bytes frame = RowsFrame(ids, RandomFloats(ids.size() * kWidth, random_.Bits()));
    const uint64_t action = random_.Below(100);
    if (action == 0) uses_adam_ = !uses_adam_;
    const Round round{{{{}, frame}},
                      uses_adam_ ? optim::Optimizer(optim::Adam{}) : optim::Adagrad{}};
    proto::Write write;
    write.set_subject(action == 1   ? proto::Write::ALL_VALUES
                      : action < 10 ? proto::Write::SOME_VALUES
                                    : proto::Write::DELETION);
    for (size_t i = 0; i < twins_.size(); ++i) {
      std::unique_ptr<RowStore>& store = twins_[i].store;
      if (action < 15) {
        EXPECT_OK(store->Write(write, action < 10 ? frame : RowsFrame(ids)));
      } else if (action < 17) {
        // The twins are restored at different times, which must not show.
        if (action % 2 != i) continue;
        std::unique_ptr<RowStore> copy = NewStore(i);
        EXPECT_OK(CopyStore(*store, *copy));
        store = std::move(copy);
      } else if (action < 35) {
        Save(twins_[i]);
      } else {
        store->StartFetch(RowsFrame(RandomIds()), nullptr);
        EXPECT_OK(store->Apply(round, scratch_));
      }
    }
  }

  void Compare() {
    RowStore& memory = *twins_[0].store;
    RowStore& disk = *twins_[1].store;
    const Bytes ids = RowsFrame(RandomIds());
    for (const auto subject :
         {proto::Pull::VALUES, proto::Pull::PRESENCE, proto::Pull::ROW_COUNT}) {
      ASSERT_EQ(AnswerOf(disk, {subject}, ids), AnswerOf(memory, {subject}, ids));
    }
    if (random_.Below(30) != 0) return;
    const ImageRows rows = RowsOf(*memory.Cut(Cutting::kReplica).rows);
    ASSERT_TRUE(RowsOf(*disk.Cut(Cutting::kReplica).rows) == rows);
    std::vector<int64_t> stored;
    for (const auto& [id, row] : rows) stored.push_back(id);
    ASSERT_EQ(ScannedIds(memory), stored);
    ASSERT_EQ(ScannedIds(disk), stored);
  }

  std::array<size_t, 2> deltas() const { return {twins_[0].deltas, twins_[1].deltas}; }

 private:
  static constexpr size_t kWidth = 3;

  struct Twin {
    std::unique_ptr<RowStore> store;
    // The last checkpoint's image, which is read only at the next, and what it should give.
    ShardImage unread;
    std::array<ImageRows, 2> expected;
    std::array<ImageRows, 2> saved;
    size_t deltas = 0;
  };

  KeyLayout RandomLayout() {
    proto::KeySpec spec;
    spec.set_layout(proto::KeySpec::TABLE);
    spec.add_shape(kWidth);
    spec.set_row_init(proto::KeySpec::NORMAL);
    spec.set_init_scale(1);
    spec.set_row_dtype(random_.Below(2) == 0 ? proto::ENCODING_FLOAT32 : proto::ENCODING_BFLOAT16);
    spec.set_min_count(random_.Below(4));
    spec.set_ttl_steps(random_.Below(2) * random_.Below(60));
    spec.set_max_rows(random_.Below(2) * random_.Below(600));
    return Must(KeyLayout::Create("t", spec, 1));
  }

  std::unique_ptr<RowStore> NewStore(size_t twin) {
    return std::make_unique<RowStore>(layout_, 0, budget_, nullptr, twin == 0 ? nullptr : disk_);
  }

  Ids RandomIds() {
    std::set<uint64_t> ids;
    for (size_t count = random_.Below(random_.Below(20) == 0 ? 900 : 50); count > 0; --count) {
      ids.insert(random_.Below(1000) - 500);
    }
    return {ids.begin(), ids.end()};
  }

  static void Save(Twin& twin) {
    if (twin.unread.rows) {
      if (!twin.unread.is_delta) twin.saved = {};
      twin.saved = {RowsOf(*twin.unread.rows, twin.saved[0]),
                    RowsOf(*twin.unread.candidates, twin.saved[1])};
      EXPECT_TRUE(twin.saved == twin.expected);
      twin.deltas += twin.unread.is_delta ? 1 : 0;
    }
    twin.unread = twin.store->Cut(Cutting::kDeltaCheckpoint);
    const ShardImage whole = twin.store->Cut(Cutting::kReplica);
    twin.expected = {RowsOf(*whole.rows), RowsOf(*whole.candidates)};
  }

  std::vector<int64_t> ScannedIds(Store& store) {
    std::vector<int64_t> ids;
    for (PullSpec scan{.subject = proto::Pull::SCAN};; scan.after = ids.back()) {
      scan.limit = 1 + random_.Below(40);
      proto::Reply reply;
      const Bytes frame = store.Read(scan, {}, 0, reply);
      const size_t count = frame.size() / (sizeof(int64_t) + kWidth * sizeof(float));
      EXPECT_LE(count, scan.limit);
      if (count == 0) return ids;
      for (size_t i = 0; i < count; ++i) ids.push_back(LoadAt<int64_t>(frame.data(), i));
    }
  }

  Random random_;
  const KeyLayout layout_;
  const std::shared_ptr<Disk> disk_;
  MemoryBudget budget_{std::nullopt};
  Scratch scratch_;
  bool uses_adam_ = false;
  std::array<Twin, 2> twins_;
};

TEST(RowStore, ADiskChangesNoResultAndDeltasAddUpToTheWhole) {
  const Scratchpad pad;
  const std::shared_ptr<Disk> disk =
      Must(Disk::Open(pad.Path("rows"), std::make_shared<MemoryBudget>(1000)));
  std::array<size_t, 2> deltas{};
  for (uint64_t seed = 0; seed < 24; ++seed) {
    TwinStores twins(seed, disk);
    for (int call = 0; call < 200; ++call) {
      twins.Act();
      twins.Compare();
      ASSERT_FALSE(HasFailure()) << "seed " << seed << ", call " << call;
    }
    for (size_t i = 0; i < deltas.size(); ++i) deltas[i] += twins.deltas()[i];
  }
  EXPECT_OK(disk->failure());
  EXPECT_THAT(deltas, testing::Each(testing::Gt(100)));
}

TEST(CachePool, SmallCachesGetWhatTheyNeedAndLargeOnesShareTheRest) {
  const auto budget = std::make_shared<MemoryBudget>(std::nullopt);
  CachePool pool(1000, budget);
  CachePool::Share first(pool);
  CachePool::Share second(pool);
  CachePool::Share small(pool);
  EXPECT_EQ(first.Ask(5000), 1000);
  EXPECT_EQ(second.Ask(5000), 0);
  EXPECT_EQ(small.Ask(100), 0);
  EXPECT_EQ(first.Ask(5000), 450);
  EXPECT_EQ(second.Ask(5000), 450);
  EXPECT_EQ(small.Ask(100), 100);
  uint64_t dense = 0;
  ASSERT_OK(budget->Reserve(dense, 500));
  first.Ask(5000);
  EXPECT_EQ(second.Ask(5000), 200);
  EXPECT_EQ(first.Ask(5000), 200);
}

}  // namespace
}  // namespace kvtrain
