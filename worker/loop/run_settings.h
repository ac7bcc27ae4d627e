// Compares a run's settings among its workers, and with those of a checkpoint.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kvstore/kvstore.h"
#include "worker/loop/option_names.h"

namespace kvtrain::loop {

// Each group is a JSON object whose keys name settings for people. Checkpoints store those names,
// and a setting that a checkpoint lacks counts as unchanged.
//
// A value that is itself an object is a sample of a dataset: for each field of an example, the
// hashes of a few examples. Two samples differ if a quarter of one field's hashes do. Rare random
// augmentation changes fewer, and other labels of two classes change about half.
struct RunSettings {
  // The groups that a resumed run must keep, and the rest, as checkpoints store them.
  nlohmann::json Fixed() const;
  nlohmann::json Adjustable() const;

  // In these, `saved` has all of a checkpoint's settings.
  absl::Status CheckCanResume(const nlohmann::json& saved, const OptionNames& names) const;
  bool HasSameValidation(const nlohmann::json& saved) const;
  // A sentence for each change that a run which resumes, or only takes the values, should hear of.
  std::vector<std::string> ChangesOnResume(const nlohmann::json& saved) const;
  std::vector<std::string> ChangesOnInit(const nlohmann::json& saved) const;

  // Every worker calls it, and a `rejoining` one only once it has been admitted. Workers that
  // disagreed would train on some examples twice, and on others never.
  absl::Status CheckSameOnAllWorkers(KVStore& store, bool rejoining) const;

  // Which examples make up each batch. With others, a saved position would mean something else.
  nlohmann::json data = nlohmann::json::object();
  // Other settings that a resumed run must keep, such as the model.
  nlohmann::json model = nlohmann::json::object();
  // What epochs are compared by. If it changes, the best epoch is chosen anew.
  nlohmann::json validation = nlohmann::json::object();
  // When the run saves and ends.
  nlohmann::json length = nlohmann::json::object();
  // How the run takes its steps, such as the learning rate. Workers may differ in these alone.
  nlohmann::json training = nlohmann::json::object();
};

}  // namespace kvtrain::loop
