#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker/data/batches/batches.h"
#include "worker/data/labels.h"
#include "worker/data/tabular/holdout.h"
#include "worker/data/tabular/record_index.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// Indexed tables, with all that is needed to turn their records into examples.
struct TabularDataset {
  // A dataset with the dimensions of these examples, and none of them.
  Dataset EmptyDataset() const;

  RecordIndex record_index;
  Schema schema;
  // Labels::Freeze has been called.
  Labels labels;
  // The mean number of features of a record.
  double features_each = 0;
  // By file: the decimal marks of the schema's columns, and then of the label.
  std::vector<std::vector<DecimalMark>> marks;
  NumberFormat label_format;
  // For regression, in training data: the bounds to which targets are clipped.
  std::optional<OutlierBounds> target_bounds;
};

// Reads the files anew for each pass. A worker reads only its shard of the blocks, several at a
// time, and shuffles their records within a buffer of `buffer_records`.
std::shared_ptr<const Source> StreamTables(std::shared_ptr<const TabularDataset> tables,
                                           Holdout side, size_t buffer_records);

}  // namespace kvtrain
