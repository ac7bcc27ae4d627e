// The data options of `kvtrain train`, and the data that it loads by them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/data/batches/batches.h"
#include "worker/data/feature_scales.h"
#include "worker/data/moments.h"
#include "worker/data/progress.h"
#include "worker/data/rules.h"
#include "worker/data/tabular/first_pass.h"
#include "worker/data/tabular/lowest_hashes.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// How an earlier run read its data. Its parameters are valid only for data that is read the same
// way.
struct Preprocessing {
  std::vector<std::string> classes;
  std::optional<Scale> target;
  std::optional<Schema> schema;
  int rules = kReadingRules;
  std::optional<FeatureScales> feature_scales;
};

// The data flags of `kvtrain train`. Paths may be files, globs or folders.
struct DataOptions {
  std::string train;
  std::string train_labels;
  std::string valid;
  std::string valid_labels;
  double valid_fraction = 0;
  std::string valid_after;
  // With no other way to validate: do so on HeldOutCount of the training examples.
  bool hold_out = false;
  std::string format;
  std::string label_map;
  uint64_t seed = 0;
  std::string task = "classify";
  std::string encoding;

  // For tables.
  std::string label;
  std::optional<std::string> numeric;
  std::string text;
  std::string ignore;
  std::string columns;
  std::string delimiter;
  std::string decimal;
  std::string weight;
  std::string group;

  // An earlier run's preprocessing, to be used in place of fitting one to the training data.
  std::optional<Preprocessing> inherited;

  // Called while LoadData runs, and never afterwards.
  OnProgress on_progress;
  // The workers that load the same data at the same time, if there are others.
  std::optional<ReadingGroup> readers;

  // Tests shrink these. Tables with no more records than the buffer are held in memory.
  size_t max_buffer_records = 1 << 15;
  RecordIndex::Limits index_limits;
};

struct Data {
  // This object must outlive the sources.
  std::shared_ptr<const Source> TrainingSource() const {
    return train_stream ? train_stream : SourceInMemory(train);
  }
  std::shared_ptr<const Source> ValidationSource() const {
    return valid_stream ? valid_stream : SourceInMemory(valid);
  }

  // Where there is a stream, these have no examples and give only their dimensions.
  Dataset train;
  Dataset valid;
  // Empty for regression.
  std::vector<std::string> classes;
  // For regression.
  std::optional<Scale> target;
  // Whether it was read with DataOptions::inherited.
  bool inherits = false;
  int rules = kReadingRules;
  // Whether DataOptions::hold_out took the validation examples from the training data.
  bool held_out = false;

  // For LibSVM. The examples come with them applied.
  std::optional<FeatureScales> feature_scales;

  // For files that are too large to hold.
  std::shared_ptr<const Source> train_stream;
  std::shared_ptr<const Source> valid_stream;

  // For tables.
  std::optional<Schema> schema;
  bool has_weights = false;
  bool has_groups = false;
  // Tells the training files' records from others, whichever of them are held out.
  uint64_t fingerprint = 0;
  RecordSample records;
  // What each of the schema's columns was taken for, for the user.
  std::vector<std::string> column_notes;
  // Notes for the user on how the files were read.
  std::vector<std::string> notes;
};

}  // namespace kvtrain
