// What `kvtrain train` is told of its data, and what it then has.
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
#include "worker/data/tabular/corpus.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// How an earlier run read its data. Its parameters mean nothing under other rules.
struct Preprocessing {
  std::vector<std::string> classes;
  std::optional<Scale> target;
  std::optional<Schema> schema;
  int rules = kReadingRules;
  std::optional<FeatureScales> feature_scales;
};

// The data flags, under their names. Paths may be files, globs or folders.
struct DataOptions {
  std::string train;
  std::string train_labels;
  std::string valid;
  std::string valid_labels;
  double valid_fraction = 0;
  // With neither `valid` nor `valid_fraction`: validate on HeldOutCount of the training examples.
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

  // Takes the place of what would be found from the training data.
  std::optional<Preprocessing> inherited;

  // LoadData calls it. What it returns keeps no copy.
  OnProgress on_progress;

  // Tests shrink these. Tables with no more records than the buffer are held in memory.
  size_t max_buffer_records = 1 << 15;
  Corpus::Limits corpus;
};

struct Data {
  // This object must outlive them.
  std::shared_ptr<const Source> TrainingSource() const {
    return train_stream ? train_stream : SourceInMemory(train);
  }
  std::shared_ptr<const Source> ValidationSource() const {
    return valid_stream ? valid_stream : SourceInMemory(valid);
  }

  // Where there is a stream, these have no examples and show only their form.
  Dataset train;
  Dataset valid;
  // Empty for regression.
  std::vector<std::string> classes;
  // For regression.
  std::optional<Scale> target;
  // It was read by an earlier run's rules.
  bool inherits = false;
  int rules = kReadingRules;
  // DataOptions::hold_out took the validation examples from the training data.
  bool held_out = false;

  // For LibSVM. The examples have been through them.
  std::optional<FeatureScales> feature_scales;

  // For tables.
  std::shared_ptr<const Source> train_stream;
  std::shared_ptr<const Source> valid_stream;
  std::optional<Schema> schema;
  // What was made of the files, for people.
  std::vector<std::string> notes;
};

}  // namespace kvtrain
