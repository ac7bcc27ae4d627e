#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/data/example.h"
#include "worker/data/tabular/layout.h"

namespace kvtrain {

// The columns that --weight and --group name. Either may be empty.
struct ExtraColumns {
  std::string weight;
  std::string group;
};

// Where one file has the columns that make an example.
struct RecordColumns {
  static absl::StatusOr<RecordColumns> In(const Layout& file, Names features,
                                          const std::string& label, const ExtraColumns& extra);
  static absl::StatusOr<std::vector<RecordColumns>> In(const std::vector<Layout>& files,
                                                       const Names& features,
                                                       const std::string& label,
                                                       const ExtraColumns& extra);

  size_t label() const { return indices.back(); }
  // Those that are no features, or not only.
  std::vector<size_t> LabelAndExtras() const;

  // 1 without a column of weights. `mark` decides an ambiguous number.
  absl::StatusOr<double> WeightIn(std::span<const absl::string_view> cells, DecimalMark mark) const;
  uint64_t GroupIn(std::span<const absl::string_view> cells) const;

  // Of the features, and then of the label.
  std::vector<size_t> indices;
  std::optional<size_t> weight;
  std::optional<size_t> group;
};

// For each file, the indices of all columns that are read.
std::vector<std::vector<size_t>> AllIndices(const std::vector<RecordColumns>& files);

}  // namespace kvtrain
