#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/data/feature_scales.h"
#include "worker/data/labels.h"
#include "worker/data/tabular/holdout.h"
#include "worker/data/tabular/record_columns.h"
#include "worker/data/tabular/record_index.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// Indexed files, with all that is needed to turn their records into examples.
struct TabularDataset {
  // A dataset with the dimensions of these examples, and none of them.
  Dataset EmptyDataset() const { return schema ? schema->EmptyDataset() : Dataset(); }

  RecordIndex record_index;
  // LibSVM has none.
  std::optional<Schema> schema;
  // Labels::Freeze has been called.
  Labels labels;
  // The mean number of features of a record.
  double features_each = 0;
  // By file: the decimal marks of the schema's columns, and then of the label.
  std::vector<std::vector<DecimalMark>> marks;
  NumberFormat label_format;
  // For regression, in training data: the bounds to which targets are clipped.
  std::optional<OutlierBounds> target_bounds;
  ExtraColumns extra;
  double mean_weight = 1;
  // For LibSVM.
  std::optional<FeatureScales> feature_scales;
};

// Examples on one side of the holdout: `take` of them, after the first `skip` from a block's start.
// They may go on into the file's next blocks.
struct BlockRange {
  const RecordIndex::Block* block;
  uint64_t skip;
  uint64_t take;
};

// Reads the examples of a BlockRange.
class BlockReader {
 public:
  // `tables` and `side` must outlive it. Set `is_one_of_many` if several are open at once.
  static absl::StatusOr<BlockReader> Open(const TabularDataset& tables, const Holdout& side,
                                          const BlockRange& range, bool is_one_of_many);

  bool at_end() const { return left_.take == 0; }
  // `labels` is a copy of the dataset's.
  absl::Status Read(Labels& labels, Example& example);

 private:
  BlockReader(const TabularDataset& tables, const Holdout& side, const BlockRange& range)
      : tables_(&tables),
        side_(&side),
        left_(range),
        record_(range.block->first - range.block->skip) {}

  absl::Status Encode(Labels& labels, Example& example) const;

  const TabularDataset* tables_;
  const Holdout* side_;
  std::unique_ptr<RowReader> rows_;
  RecordColumns columns_;
  BlockRange left_;
  // The number of the record that `rows_` gives next.
  uint64_t record_;
};

}  // namespace kvtrain
