#include "worker/predict/prediction_writer.h"

#include <csv.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "kvstore/base/status.h"
#include "worker/data/text/numbers.h"
#include "worker/models/factor_plan.h"

namespace kvtrain {
namespace {

// A spreadsheet would run text that starts like a formula, unless an apostrophe leads it.
void AppendText(absl::string_view text, std::string& line) {
  const bool like_formula = text.find_first_of("=+-@\t\r") == 0 && !ParseNumber(text);
  const std::string cell = absl::StrCat(like_formula ? "'" : "", text);
  if (cell.find_first_of(",;\t\"\r\n") == std::string::npos) {
    line += cell;
    return;
  }
  const size_t start = line.size();
  line.resize(start + csv_write(nullptr, 0, cell.data(), cell.size()));
  csv_write(&line[start], line.size() - start, cell.data(), cell.size());
}

// Writes the shortest text that reads back as the same number.
void AppendNumber(double number, std::string& line) {
  std::array<char, 32> digits{};
  line.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

}  // namespace

PredictionWriter::PredictionWriter(const Snapshot& model, std::span<const std::string> kept,
                                   Sink sink)
    : model_(model), sink_(std::move(sink)), batch_(model.empty_dataset()) {
  for (const std::string& name : kept) {
    AppendText(name, text_);
    text_ += ',';
  }
  text_ += "prediction";
  for (const std::string& name : model.description().classes) AppendText("p_" + name, text_ += ',');
  text_ += '\n';
}

absl::Status PredictionWriter::Add(const Example& example,
                                   std::span<const absl::string_view> kept) {
  batch_.Append(example);
  std::string& prefix = line_prefixes_.emplace_back();
  for (const absl::string_view cell : kept) {
    AppendText(cell, prefix);
    prefix += ',';
  }
  return batch_.size() == kScoringBatch ? Flush() : absl::OkStatus();
}

absl::Status PredictionWriter::Add(const Dataset& images) {
  line_prefixes_.resize(images.size());
  return Write(images);
}

absl::Status PredictionWriter::Flush() {
  KVTRAIN_TRY(Write(batch_));
  batch_.ClearLike(batch_);
  return absl::OkStatus();
}

absl::Status PredictionWriter::Write(const Dataset& data) {
  KVTRAIN_ASSIGN(const std::vector<double> predictions, model_.Predict(data));
  const std::vector<std::string>& classes = model_.description().classes;
  for (size_t i = 0; i < data.size(); ++i) {
    text_ += line_prefixes_[i];
    const auto probabilities = std::span(predictions).subspan(i * classes.size(), classes.size());
    if (classes.empty()) {
      AppendNumber(predictions[i], text_);
    } else {
      AppendText(classes[std::max_element(probabilities.begin(), probabilities.end()) -
                         probabilities.begin()],
                 text_);
    }
    for (const double probability : probabilities) AppendNumber(probability, text_ += ',');
    text_ += '\n';
  }
  line_prefixes_.clear();
  return sink_(std::exchange(text_, {}));
}

}  // namespace kvtrain
