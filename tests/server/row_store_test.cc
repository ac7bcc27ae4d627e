#include "server/storage/row_store.h"

#include <algorithm>
#include <map>
#include <set>

#include "tests/support/checks.h"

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

}  // namespace
}  // namespace kvtrain
