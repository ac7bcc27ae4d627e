// Chooses a run's best epoch, and decides when to stop early.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "worker/metrics/figures.h"

namespace kvtrain {

// The most epochs of a run that has no other end than early stopping.
constexpr uint64_t kMaxOpenEpochs = 100;
// In epochs. A neural network's validation loss wavers more than that of a shallow model.
constexpr uint64_t kNetworkPatience = 5;

struct RunLength {
  // `asked` is the user's count of epochs. Without it, a run that validates stops early, and any
  // other ends after `default_epochs`. A run whose rate is `scheduled` over those has no more.
  static RunLength Choose(std::optional<uint64_t> asked, bool validates, uint64_t default_epochs,
                          bool scheduled, uint64_t patience);

  // For a run that follows a stream, each of whose segments counts as an epoch.
  static RunLength Endless() { return {UINT64_MAX}; }
  bool is_endless() const { return epochs == UINT64_MAX; }
  // Whether `epochs` is only a bound, which is not worth showing.
  bool is_open() const { return patience > 0 && epochs == kMaxOpenEpochs; }

  uint64_t epochs = 0;
  // The run stops early after this many epochs in a row without a gain, unless it is 0.
  uint64_t patience = 0;
  // Those epochs must also have this many steps: a small file's epochs are so short that several
  // may pass before the model learns anything.
  uint64_t patience_steps = 100;
};

// The validation figure by which epochs are compared.
struct Monitor {
  // NaN if `valid` has no such figure.
  double ValueIn(const Evaluation& valid) const;

  bool operator==(const Monitor&) const = default;

  // "loss", or a name in Evaluation::metrics.
  std::string metric = "loss";
  bool higher_is_better = false;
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

  bool LastBeatsBest() const;
  // Whether the model to export is the one in `best_checkpoint`, rather than the last epoch's.
  bool BestIsEarlier() const;
  bool ShouldStopEarly(const RunLength& length) const;

  bool operator==(const EpochHistory&) const = default;

  EpochResult last;
  // The best epoch that has been saved, and the number of its checkpoint.
  EpochResult best;
  uint64_t best_checkpoint = 0;
  // The latest epoch that improved the monitored figure by enough to be worth going on.
  EpochResult last_gain;
  Monitor monitor;
};

}  // namespace kvtrain
