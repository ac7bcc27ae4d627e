#pragma once

#include <cstdio>
#include <string>

#include "kvstore/base/time.h"
#include "kvstore/kvstore.h"
#include "worker/metrics/epoch_history.h"
#include "worker/metrics/figures.h"

namespace kvtrain {

// "1.5 GB", "320 kB", and so on.
std::string FormatBytes(uint64_t bytes);

// "epoch 2/10", or "epoch 2" where the run's end is open, or "following" where it has none.
std::string FormatEpoch(size_t epoch, const RunLength& length);

// Shows how training goes: on a terminal as one line that is redrawn, and otherwise as a plain
// line every ten seconds. What the output cannot take is dropped, so that training goes on.
class ProgressBar {
 public:
  // `store` gives the bytes saved. The run has had `examples` already.
  ProgressBar(FILE* out, RunLength length, uint64_t examples, const KVStore& store);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Erase(); }

  void OnStep(const StepReport& report);
  // Prints a line that stays, above the bar.
  void Print(const std::string& line);

 private:
  void Draw(const StepReport& report, Time now);
  void DrawLine(const char* line);
  void Erase();
  bool CanWrite();

  FILE* const out_;
  const bool terminal_;
  const Duration interval_;
  const RunLength length_;
  const uint64_t examples_at_start_;
  const KVStore& store_;
  const Time start_;
  Time next_draw_;
  bool drawn_ = false;
  bool blocked_ = false;
  double smooth_loss_ = 0;
  uint64_t steps_ = 0;
};

}  // namespace kvtrain
