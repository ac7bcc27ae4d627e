#include "worker/predict/mapped_table.h"

#include <deque>
#include <map>
#include <set>

#include "tests/support/checks.h"

namespace kvtrain {
namespace {

// Ids that suit an interpolation search, and ids that mislead it.
int64_t DrawTableId(Random& random, uint64_t spread) {
  const uint64_t rank = random.Below(3000);
  if (spread == 0) return static_cast<int64_t>(Scramble(rank));
  if (spread == 1) return static_cast<int64_t>(rank) - 1500;
  const auto half = static_cast<int64_t>(rank / 2);
  if (spread == 2) return rank % 2 == 0 ? INT64_MIN + half : INT64_MAX - half;
  return static_cast<int64_t>((uint64_t{1} << rank % 64) + rank / 64);
}

// A chain of files in memory, and the table that it stands for.
class ChainInMemory {
 public:
  void Add(const std::map<int64_t, float>& changed, const std::set<int64_t>& dropped) {
    File& file = files_.emplace_back();
    for (const int64_t id : dropped) {
      if (changed.contains(id)) continue;
      file.dropped.push_back(id);
      expected.erase(id);
    }
    for (const auto& [id, value] : changed) {
      file.ids.push_back(id);
      file.rows.insert(file.rows.end(), {expected[id] = value, /*its optimizer's state*/ -1});
    }
    const SortedRows::Columns columns{.ids = file.ids,
                                      .rows = reinterpret_cast<const std::byte*>(file.rows.data()),
                                      .stride = 2 * sizeof(float),
                                      .dropped = file.dropped};
    newest = std::make_shared<const SortedRows>(nullptr, columns, newest);
  }

  std::shared_ptr<const SortedRows> newest;
  std::map<int64_t, float> expected;

 private:
  struct File {
    std::vector<int64_t> ids;
    std::vector<int64_t> dropped;
    Floats rows;
  };

  std::deque<File> files_;
};

TEST(MappedTable, HasTheNewestRowOfEachIdAtEveryLengthOfChain) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Random random(seed);
    const auto draw = [&] { return DrawTableId(random, seed % 4); };
    const size_t first_rows = std::array{0, 1, 2000}[seed % 3];
    ChainInMemory chain;
    for (int link = 0; link < 70; ++link) {
      std::map<int64_t, float> changed;
      std::set<int64_t> dropped;
      for (size_t i = link == 0 ? first_rows : random.Below(30); i > 0; --i)
        changed[draw()] = static_cast<float>(1 + random.Below(1 << 20));
      for (size_t i = link == 0 ? 0 : random.Below(10); i > 0; --i) dropped.insert(draw());
      chain.Add(changed, dropped);

      Ids ids(300);
      for (uint64_t& id : ids) id = draw();
      const MappedTable table(1, {chain.newest});
      Floats rows;
      std::vector<bool> found;
      table.LookUp(ids, rows, &found);
      for (size_t i = 0; i < ids.size(); ++i) {
        const auto row = chain.expected.find(static_cast<int64_t>(ids[i]));
        const bool has_row = row != chain.expected.end();
        ASSERT_EQ(rows[i], has_row ? row->second : 0) << "seed " << seed << ", link " << link;
        ASSERT_EQ(found[i], has_row);
        ASSERT_EQ(table.Has(ids[i]), has_row);
      }
    }
  }
}

}  // namespace
}  // namespace kvtrain
