#include "worker/data/formats/libsvm.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "kvstore/base/status.h"
#include "worker/data/text/line_reader.h"

namespace kvtrain {
namespace {

using Visit = absl::FunctionRef<absl::Status(absl::string_view, Example&)>;

// Removes the next word from `text`. Empty at the end.
absl::string_view TakeWord(absl::string_view& text) {
  const auto is_space = [](char c) { return c == ' ' || c == '\t'; };
  const char* begin = std::find_if_not(text.begin(), text.end(), is_space);
  const char* end = std::find_if(begin, text.end(), is_space);
  text.remove_prefix(end - text.begin());
  return {begin, static_cast<size_t>(end - begin)};
}

struct IdValue {
  uint64_t id;
  float value;
  float remainder;
};

absl::StatusOr<IdValue> ParseFeature(absl::string_view word) {
  const size_t colon = word.find(':');
  if (colon == absl::string_view::npos) return Invalid(Quoted(word), " is not ID:VALUE");
  IdValue feature{};
  if (!absl::SimpleAtoi(word.substr(0, colon), &feature.id)) {
    return Invalid("the id in ", Quoted(word), " is not a whole number from 0 to 2^64 - 1");
  }
  const absl::string_view value = word.substr(colon + 1);
  if (!absl::SimpleAtof(value, &feature.value) || !std::isfinite(feature.value)) {
    return Invalid("the value in ", Quoted(word), " is not a finite number such as 1.5");
  }
  if (double exact = 0;
      value.size() > std::numeric_limits<float>::digits10 && absl::SimpleAtod(value, &exact))
    feature.remainder = static_cast<float>(exact - feature.value);
  return feature;
}

// `features` is scratch space.
absl::Status ParseLine(absl::string_view line, std::vector<IdValue>& features, Example& example,
                       Visit visit) {
  if (absl::StrContains(line, '\0')) {
    return Invalid("the line holds a zero byte, so the file is binary, or needs --encoding utf-16");
  }
  line = line.substr(0, line.find('#'));
  absl::string_view rest = line;
  absl::string_view label = TakeWord(rest);
  if (label.empty()) return absl::OkStatus();
  if (label.find_first_of(",;") != absl::string_view::npos) {
    return Invalid(Quoted(label), " is not one label; this looks like CSV, not LibSVM");
  }
  if (absl::StrContains(label, ':')) label = {};
  if (!label.empty()) line = rest;

  features.clear();
  for (absl::string_view word = TakeWord(line); !word.empty(); word = TakeWord(line)) {
    if (absl::StartsWith(word, "qid:")) continue;
    KVTRAIN_ASSIGN(features.emplace_back(), ParseFeature(word));
  }
  std::sort(features.begin(), features.end(), [](auto& a, auto& b) { return a.id < b.id; });
  const auto repeated = std::adjacent_find(features.begin(), features.end(),
                                           [](auto& a, auto& b) { return a.id == b.id; });
  if (repeated != features.end()) return Invalid("the id ", repeated->id, " appears twice");
  example.features.clear();
  example.remainders.clear();
  for (const auto& [id, value, remainder] : features) {
    example.features.push_back({id, value, 0});
    example.remainders.push_back(remainder);
  }
  return visit(label, example);
}

absl::Status ReadLines(LineReader& lines, Visit visit) {
  std::vector<IdValue> features;
  for (Example example;;) {
    KVTRAIN_ASSIGN(const std::optional<absl::string_view> line, lines.Next());
    if (!line) return absl::OkStatus();
    KVTRAIN_TRY(ParseLine(*line, features, example, visit));
  }
}

absl::Status ReadLibSvmLabel(absl::string_view label, Labels& labels, Example& example) {
  return label.empty() ? Invalid("the line has no label") : labels.Read(label, example);
}

}  // namespace

absl::StatusOr<bool> ReadLibSvmLine(absl::string_view line, Labels& labels, Example& example) {
  thread_local std::vector<IdValue> features;
  bool found = false;
  KVTRAIN_TRY(ParseLine(line, features, example, [&](absl::string_view label, Example& parsed) {
    found = true;
    return ReadLibSvmLabel(label, labels, parsed);
  }));
  return found;
}

absl::Status ForEachInLibSvm(const std::string& path, const std::string& encoding, Visit visit) {
  absl::StatusOr<LineReader> lines = LineReader::Open(path, encoding);
  KVTRAIN_TRY(Within(path, lines.status()));
  const absl::Status status = ReadLines(*lines, visit);
  return Within(absl::StrCat(path, ":", lines->line_number()), status);
}

absl::Status ReadLibSvm(const std::string& path, Labels& labels, Dataset& data,
                        const OnProgress& on_progress, const std::string& encoding) {
  ProgressCounter progress(on_progress);
  return ForEachInLibSvm(path, encoding, [&](absl::string_view label, Example& example) {
    KVTRAIN_TRY(ReadLibSvmLabel(label, labels, example));
    data.Append(example);
    progress.Add();
    return absl::OkStatus();
  });
}

}  // namespace kvtrain
