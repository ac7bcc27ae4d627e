#include "server/storage/collection_store.h"

#include <deque>
#include <string>
#include <vector>

#include "kvstore/wire/collection_frames.h"
#include "server/storage/changed_rows.h"
#include "tests/support/checks.h"

namespace kvtrain {
namespace {

// One partition of three tables of zeros, with rows of 1, 2 and 3 values.
class CollectionStoreTest : public testing::Test {
 protected:
  CollectionStoreTest() {
    const std::vector<std::string> names = {"a", "b", "c"};
    proto::KeySpec joined;
    joined.set_layout(proto::KeySpec::COLLECTION);
    std::vector<RowStore*> stores;
    for (const std::string& name : names) {
      proto::KeySpec spec;
      spec.set_layout(proto::KeySpec::TABLE);
      spec.add_shape(stores.size() + 1);
      layouts_.push_back(Must(KeyLayout::Create(name, spec, 1)));
      stores.push_back(&tables_.emplace_back(layouts_.back(), 0, budget_));
      proto::KeySpec::Table& table = *joined.add_tables();
      table.set_name(name);
      table.set_dim(stores.size());
    }
    layouts_.push_back(Must(KeyLayout::Create(KeyLayout::NameOfCollection(names), joined, 1)));
    store_ = std::make_unique<CollectionStore>(layouts_.back(), stores, nullptr);
  }

  // Ids are written as two words, and values as their bits.
  static Bytes FrameOf(const std::vector<uint32_t>& words) {
    return CopyOf(words.data(), words.size() * sizeof(uint32_t));
  }

  Bytes ReadChanges(const Bytes& ids, uint64_t held, uint64_t version, proto::Reply& reply) {
    return changed_.Read(layouts_.back(), *store_, {}, ids, held, version, nullptr, reply);
  }

  // Sets row 7 of "b" to ones, and leaves the other tables out.
  const std::vector<uint32_t> push_ = {kTableLeftOut, 1,        kTableLeftOut, 0, 7, 0,
                                       BitsOf(1),     BitsOf(1)};
  // Row 7 of "a", and rows 8 and 7 of "b".
  const std::vector<uint32_t> pull_ = {1, 2, 0, 0, 7, 0, 8, 0, 7, 0};
  MemoryBudget budget_{std::nullopt};
  std::deque<KeyLayout> layouts_;
  std::deque<RowStore> tables_;
  std::unique_ptr<CollectionStore> store_;
  ChangedRows changed_;
  Scratch scratch_;
};

TEST_F(CollectionStoreTest, APrefetchGetsTheLastRoundsRowsOrElseAll) {
  const Bytes ids = FrameOf(pull_);
  const auto read = [&](uint64_t held, uint64_t version) {
    proto::Reply reply;
    const size_t bytes = ReadChanges(ids, held, version, reply).size();
    EXPECT_EQ(reply.view_version(), version);
    return std::pair(reply.difference(), bytes);
  };
  const std::pair all(false, 5 * sizeof(float));
  EXPECT_EQ(read(0, 1), all);
  EXPECT_EQ(read(1, 1), std::pair(true, size_t{0}));
  const Round round{.terms = {{{}, FrameOf(push_)}}};
  ASSERT_OK(store_->Apply(round, scratch_));
  changed_.Record(layouts_.back(), round, 1, 4);
  EXPECT_EQ(read(1, 5), all);
  EXPECT_EQ(read(0, 4), all);

  proto::Reply reply;
  const Bytes changes = ReadChanges(ids, 1, 4, reply);
  ASSERT_EQ(changes.size(), 1 + 2 * sizeof(float));
  EXPECT_EQ(LoadAt<uint8_t>(changes.data()), 0b100);
  EXPECT_EQ(LoadAt<float>(changes.data() + 1), 1);
}

TEST_F(CollectionStoreTest, ADamagedFrameIsRefusedOrStaysWithinItsBytes) {
  Random random(1);
  const auto damaged = [&](std::vector<uint32_t> words) {
    const std::vector<uint32_t> counts = {0, 1, 2, 3, 1U << 29, kTableLeftOut - 1, kTableLeftOut};
    for (uint64_t edits = random.Below(3); edits > 0; --edits) {
      words[random.Below(4)] = counts[random.Below(counts.size())];
    }
    if (random.Below(2) == 0) words.resize(random.Below(16));
    const Bytes frame = FrameOf(words);
    return frame.Slice(0, frame.size() - (!frame.empty() && random.Below(8) == 0 ? 1 : 0));
  };
  size_t accepted = 0;
  for (uint64_t version = 1; version <= 5000; ++version) {
    const Round round{.terms = {{{}, damaged(push_)}}};
    if (store_->CheckValues(Encoding::kFloat32, round.terms[0].frame).ok()) {
      ++accepted;
      EXPECT_OK(store_->Apply(round, scratch_));
      changed_.Record(layouts_.back(), round, version, version + 1);
    }
    proto::Reply reply;
    if (const Bytes ids = damaged(pull_); store_->CheckIds(ids).ok()) {
      EXPECT_LE(ReadChanges(ids, version, version + 1, reply).size(), 2 * ids.size());
    }
  }
  EXPECT_GT(accepted, 500);
  EXPECT_LT(accepted, 2500);
  EXPECT_ERROR(store_->CheckIds(FrameOf({1, 0, 0, 0})), "does not hold what its counts announce");
}

}  // namespace
}  // namespace kvtrain
