// Which of a run's epochs is the best, and when there have been enough of them.
#pragma once

#include <cstdint>
#include <optional>

#include "worker/metrics/figures.h"

namespace kvtrain::roll {

// The most epochs of a run that has no other end than ceasing to improve.
constexpr uint64_t kMaxOpenEpochs = 100;
// In epochs. A neural network's validation loss wavers more than that of a model over tables.
constexpr uint64_t kNetworkPatience = 5;
constexpr uint64_t kTablePatience = 3;

struct RunLength {
  // `asked` is the user's count of epochs. Without it, a run that validates stops when it no longer
  // improves, and any other after `usual_epochs`. So does one whose rate is `scheduled` over those.
  static RunLength Choose(std::optional<uint64_t> asked, bool validates, uint64_t usual_epochs,
                          bool scheduled, uint64_t patience);

  // Whether `epochs` is only a bound, which is not worth showing.
  bool is_open() const { return patience > 0 && epochs == kMaxOpenEpochs; }

  uint64_t epochs = 0;
  // The run ends sooner after this many epochs in a row without a gain, unless it is 0.
  uint64_t patience = 0;
};

struct EpochResult {
  bool operator==(const EpochResult&) const = default;

  // Counts from 1, and 0 stands for no epoch.
  uint64_t epoch = 0;
  uint64_t step = 0;
  double train_loss = 0;
  std::optional<Evaluation> valid;
};

struct EpochHistory {
  void Add(const EpochResult& result);

  // Whether the last epoch's validation loss is lower than that of the best one that is saved.
  bool LastBeatsBest() const;
  // Whether the run's model is the one in `best_checkpoint` rather than the last epoch's.
  bool BestIsEarlier() const;
  bool HasStalled(uint64_t patience) const;

  bool operator==(const EpochHistory&) const = default;

  EpochResult last;
  // The best epoch that has been saved, and the number of its checkpoint.
  EpochResult best;
  uint64_t best_checkpoint = 0;
  // The latest epoch to lower the validation loss by enough to be worth going on.
  EpochResult last_gain;
};

}  // namespace kvtrain::roll
