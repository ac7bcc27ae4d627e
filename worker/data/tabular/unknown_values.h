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
  struct Diagnostic {
    std::string message;
    // Set if there are too many such cells, with too many values, for chance to explain it.
    bool is_certain;
  };

  // `knows` says whether the model has learnt an id. The schema must outlive it.
  UnknownValues(const Schema& schema, std::function<bool(uint64_t)> knows,
                std::span<const size_t> allowed_columns);

  // `example` is the schema's encoding of the cells.
  void Observe(std::span<const absl::string_view> cells, std::span<const size_t> indices,
               const Example& example);

  // Reports on the records since the last call, which make up a file.
  std::vector<Diagnostic> EndFile();
  // Reports on all files that have ended, taken together.
  std::vector<Diagnostic> OverAllFiles() const { return Diagnose(totals_); }

 private:
  struct ColumnCounts {
    uint64_t cells = 0;
    uint64_t unknown = 0;
    // Only the first few.
    std::set<uint64_t> unknown_ids;
    std::string first_unknown;
  };

  std::vector<Diagnostic> Diagnose(const std::vector<ColumnCounts>& by_column) const;

  const Schema& schema_;
  std::function<bool(uint64_t)> knows_;
  // By column.
  std::vector<bool> watched_;
  std::vector<ColumnCounts> file_;
  std::vector<ColumnCounts> totals_;
};

}  // namespace kvtrain
