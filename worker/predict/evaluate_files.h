#pragma once

#include "kvstore/options.h"
#include "worker/metrics/figures.h"
#include "worker/predict/snapshot.h"

namespace kvtrain {

// The model's figures on the labelled examples of `options.valid`, as training would validate it.
absl::StatusOr<Evaluation> EvaluateFiles(const Snapshot& model, const DataOptions& options,
                                         const WarningHandler& on_note);

}  // namespace kvtrain
