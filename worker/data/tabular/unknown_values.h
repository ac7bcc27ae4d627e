#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "worker/data/tabular/schema.h"

namespace kvtrain {

// Finds the columns whose cells are nearly all unknown to a model, although its training values
// recurred. They are most likely written another way, and the model would predict without them.
class UnknownValues {
 public:
  struct Finding {
    std::string message;
    // There are too many such cells, with too many values, for chance to explain it.
    bool is_certain;
  };

  // `knows` says whether the model has learnt an id. The schema must outlive it.
  UnknownValues(const Schema& schema, std::function<bool(uint64_t)> knows,
                std::span<const size_t> excused_columns);

  // The example is what the schema made of the cells.
  void Observe(std::span<const absl::string_view> cells, std::span<const size_t> places,
               const Example& example);

  // Of the records since the last call, which make up a file.
  std::vector<Finding> EndFile();
  // Of all files that have ended.
  std::vector<Finding> OverAllFiles() const { return FindingsIn(totals_); }

 private:
  struct Tally {
    uint64_t cells = 0;
    uint64_t unknown = 0;
    // Only the first few.
    std::set<uint64_t> unknown_ids;
    std::string first_unknown;
  };

  std::vector<Finding> FindingsIn(const std::vector<Tally>& tallies) const;

  const Schema& schema_;
  std::function<bool(uint64_t)> knows_;
  // By column.
  std::vector<bool> watched_;
  std::vector<Tally> file_;
  std::vector<Tally> totals_;
};

}  // namespace kvtrain
