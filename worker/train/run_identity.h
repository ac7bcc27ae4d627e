#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/kvstore.h"
#include "worker/train/train_options.h"

namespace kvtrain {

// The settings of a run. Both members are objects, whose keys name a setting for people.
struct RunIdentity {
  static absl::StatusOr<RunIdentity> Of(const TrainOptions& options, const Data& data,
                                        const KVStore& store);

  // Every worker calls it. Workers that dealt from different decks would train on some examples
  // twice and on others never.
  absl::Status CheckSameOnAllWorkers(KVStore& store) const;

  // An error if this cannot go on from a checkpoint of `earlier`. Otherwise, what has changed.
  absl::StatusOr<std::vector<std::string>> ChangesSince(const RunIdentity& earlier) const;
  // For a run that only takes the values of `earlier`: the settings with which it trains otherwise.
  std::vector<std::string> TrainingChangesSince(const RunIdentity& earlier) const;
  bool HasValidationOf(const RunIdentity& earlier) const;

  // With any other, a position or an optimizer's state would mean something else.
  nlohmann::ordered_json fixed;
  nlohmann::ordered_json adjustable;
};

}  // namespace kvtrain
