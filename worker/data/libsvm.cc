#include "worker/data/libsvm.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "kvstore/base/status.h"
#include "worker/data/input_file.h"

namespace kvtrain {
namespace {

using Feature = std::pair<uint64_t, float>;

// Removes the next word from `text`. Empty at the end.
absl::string_view TakeWord(absl::string_view& text) {
  const auto is_space = [](char c) { return c == ' ' || c == '\t'; };
  const char* begin = std::find_if_not(text.begin(), text.end(), is_space);
  const char* end = std::find_if(begin, text.end(), is_space);
  text.remove_prefix(end - text.begin());
  return {begin, static_cast<size_t>(end - begin)};
}

absl::StatusOr<Feature> ParseFeature(absl::string_view word) {
  const size_t colon = word.find(':');
  if (colon == absl::string_view::npos) return Invalid(Quoted(word), " is not ID:VALUE");
  Feature feature;
  if (!absl::SimpleAtoi(word.substr(0, colon), &feature.first)) {
    return Invalid("the id in ", Quoted(word), " is not a whole number from 0 to 2^64 - 1");
  }
  if (!absl::SimpleAtof(word.substr(colon + 1), &feature.second) ||
      !std::isfinite(feature.second)) {
    return Invalid("the value in ", Quoted(word), " is not a finite number such as 1.5");
  }
  return feature;
}

absl::Status ParseLine(absl::string_view line, Classes& classes, std::vector<Feature>& features,
                       Dataset& data) {
  if (absl::StrContains(line, '\0')) {
    return Invalid("the line holds a zero byte, so the file is binary or UTF-16, not UTF-8 text");
  }
  line = line.substr(0, line.find('#'));
  const absl::string_view label = TakeWord(line);
  if (label.empty()) return absl::OkStatus();
  if (label.find_first_of(",;") != absl::string_view::npos) {
    return Invalid(Quoted(label), " is not one label; this looks like CSV, not LibSVM");
  }
  KVTRAIN_ASSIGN(const int32_t number, classes.Number(label));

  features.clear();
  for (absl::string_view word = TakeWord(line); !word.empty(); word = TakeWord(line)) {
    if (absl::StartsWith(word, "qid:")) continue;
    KVTRAIN_ASSIGN(features.emplace_back(), ParseFeature(word));
  }
  std::sort(features.begin(), features.end());
  const auto repeated = std::adjacent_find(features.begin(), features.end(),
                                           [](auto& a, auto& b) { return a.first == b.first; });
  if (repeated != features.end()) return Invalid("the id ", repeated->first, " appears twice");

  for (const auto& [id, value] : features) {
    data.ids.push_back(id);
    data.values.push_back(value);
  }
  data.offsets.push_back(data.ids.size());
  data.labels.push_back(number);
  return absl::OkStatus();
}

absl::Status ReadLines(LineReader& lines, Classes& classes, Dataset& data) {
  std::vector<Feature> features;
  for (;;) {
    KVTRAIN_ASSIGN(const std::optional<absl::string_view> line, lines.Next());
    if (!line) return absl::OkStatus();
    KVTRAIN_TRY(ParseLine(*line, classes, features, data));
  }
}

}  // namespace

absl::Status ReadLibSvm(const std::string& path, Classes& classes, Dataset& data) {
  absl::StatusOr<InputFile> file = InputFile::Open(path);
  if (!file.ok()) return Within(path, file.status());
  LineReader lines(*std::move(file));
  const absl::Status status = ReadLines(lines, classes, data);
  return Within(absl::StrCat(path, ":", lines.line_number()), status);
}

}  // namespace kvtrain
