#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker/data/batches/batches.h"
#include "worker/data/labels.h"
#include "worker/data/tabular/corpus.h"
#include "worker/data/tabular/holdout.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// A corpus, and what makes its records into examples.
struct LabelledCorpus {
  // No examples, in the form that these have.
  Dataset Form() const;

  Corpus corpus;
  Schema schema;
  // Frozen.
  Labels labels;
  // Of a record, on average.
  double features_each = 0;
  // By file: the decimal marks of the schema's columns, and then of the label.
  std::vector<std::vector<DecimalMark>> marks;
  Notation label_notation;
  // For regression, in training data.
  std::optional<Fences> target_fences;
};

// Reads the files anew for each pass. A worker reads only its share of the blocks, several at a
// time, and shuffles their records within a buffer of `buffer_records`.
std::shared_ptr<const Source> StreamTables(std::shared_ptr<const LabelledCorpus> tables,
                                           Holdout side, size_t buffer_records);

}  // namespace kvtrain
