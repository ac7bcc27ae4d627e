#pragma once

#include <string>

#include "kvstore/options.h"
#include "worker/predict/prediction_writer.h"

namespace kvtrain {

// The flags of `kvtrain predict`.
struct PredictOptions {
  std::string data;
  std::string keep;
  std::string columns;
  std::string delimiter;
  std::string decimal;
  std::string encoding;
  std::string allow_unknown;
};

// Reads files like those that the model was trained on, with or without their labels. Tables are
// checked whole before anything is written.
absl::Status PredictFiles(const Snapshot& model, const PredictOptions& options,
                          const PredictionWriter::Sink& sink, const WarningHandler& on_note);

}  // namespace kvtrain
