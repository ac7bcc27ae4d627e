#include "worker/data/classes.h"

#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

absl::StatusOr<int64_t> ParseLabel(absl::string_view label) {
  if (int64_t whole = 0; absl::SimpleAtoi(label, &whole)) return whole;
  double value = 0;
  if (!absl::SimpleAtod(label, &value) || !(std::abs(value) < 0x1p53) ||
      value != std::floor(value)) {
    return Invalid("the label ", Quoted(label), " is not a whole number");
  }
  return static_cast<int64_t>(value);
}

}  // namespace

absl::StatusOr<Classes> Classes::Create(const std::string& label_map) {
  Classes classes;
  for (const absl::string_view entry : absl::StrSplit(label_map, ',', absl::SkipEmpty())) {
    const std::pair<absl::string_view, absl::string_view> sides =
        absl::StrSplit(entry, absl::MaxSplits(':', 1));
    const absl::StatusOr<int64_t> from = ParseLabel(sides.first);
    const absl::StatusOr<int64_t> to = ParseLabel(sides.second);
    if (!from.ok() || !to.ok() || !classes.replacements_.emplace(*from, *to).second) {
      return Invalid("--label-map takes FROM:TO pairs of whole numbers, each FROM once, not ",
                     Quoted(entry));
    }
  }
  return classes;
}

absl::StatusOr<int32_t> Classes::Number(absl::string_view label) {
  KVTRAIN_ASSIGN(int64_t value, ParseLabel(label));
  const auto replacement = replacements_.find(value);
  const bool replaced = replacement != replacements_.end();
  if (replaced) value = replacement->second;
  if (const auto known = numbers_.find(value); known != numbers_.end()) return known->second;

  if (frozen_) {
    return Invalid("the label ", Quoted(label),
                   " is not in the training data; if it is another spelling, pass --label-map");
  }
  if (names_.size() == kMostClasses) {
    return Invalid("there are more than ", kMostClasses, " different labels");
  }
  names_.push_back(replaced ? absl::StrCat(value) : std::string(label));
  return numbers_[value] = static_cast<int32_t>(names_.size() - 1);
}

void Classes::Freeze(std::span<int32_t> labels) {
  std::vector<int32_t> renumbered(names_.size());
  std::vector<std::string> sorted_names;
  for (auto& [value, number] : numbers_) {
    renumbered[number] = static_cast<int32_t>(sorted_names.size());
    sorted_names.push_back(std::move(names_[number]));
    number = renumbered[number];
  }
  names_ = std::move(sorted_names);
  for (int32_t& label : labels) label = renumbered[label];
  frozen_ = true;
}

}  // namespace kvtrain
