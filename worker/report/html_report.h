// report.html: one page on a trained model, which needs no other file and runs no script.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "worker/metrics/epoch_history.h"

namespace kvtrain {

// How every such page starts.
inline constexpr std::string_view kReportOpening =
    "<!DOCTYPE html>\n<!-- Written by kvtrain. -->\n";

struct ModelFindings {
  // A predicted amount and the true one; or a class's probability, and 1 if it is the true class.
  struct Prediction {
    double predicted;
    double actual;
    double weight;
  };

  struct ColumnFinding {
    std::string name;
    std::string taken_for;
    // By what fraction the loss rises when its cells are shuffled.
    std::optional<double> importance;
    bool leaks = false;
  };

  std::string headline;
  // The exported one.
  EpochResult epoch;
  // None for regression.
  std::vector<std::string> classes;
  // For a sample of the examples, which `sample` describes.
  std::vector<Prediction> predictions;
  std::string sample;
  std::vector<ColumnFinding> columns;
  std::vector<std::string> notes;
};

// The warning for a column that `leaks`.
std::string LeakWarning(const std::string& column);

// `metrics` is the text of metrics.jsonl.
std::string ReportPage(const ModelFindings& findings, const std::string& metrics);

}  // namespace kvtrain
