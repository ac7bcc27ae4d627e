#include "worker/data/labels.h"

#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// Its square must be a finite double, and a sum of such squares too.
constexpr double kLargestTarget = 1e100;

}  // namespace

absl::StatusOr<Labels::Value> Labels::Parse(absl::string_view label) const {
  if (int64_t whole = 0; absl::SimpleAtoi(label, &whole)) return whole;
  double value = 0;
  const bool is_number = absl::SimpleAtod(label, &value) && std::abs(value) < 0x1p53;
  if (is_number && value == std::floor(value)) return static_cast<int64_t>(value);
  if (!is_number && !label.empty() && kind_ == Kind::kWholeNumbersOrText) return std::string(label);
  return Invalid("the label ", Quoted(label), " is not a whole number",
                 is_number ? "; to predict amounts, pass --task regress" : "");
}

absl::StatusOr<Labels> Labels::Create(const std::string& label_map, Kind kind) {
  if (kind == Kind::kTargets && !label_map.empty()) {
    return Invalid("--label-map is for classes, not for --task regress");
  }
  Labels labels;
  labels.kind_ = kind;
  for (const absl::string_view entry : absl::StrSplit(label_map, ',', absl::SkipEmpty())) {
    const std::pair<absl::string_view, absl::string_view> sides =
        absl::StrSplit(entry, absl::MaxSplits(':', 1));
    const absl::string_view spelled = absl::StripAsciiWhitespace(sides.first);
    absl::StatusOr<Value> from = labels.Parse(spelled);
    // Such as 1.5, which is a class only once it has another name.
    if (!from.ok() && kind == Kind::kWholeNumbersOrText) from = std::string(spelled);
    const absl::StatusOr<Value> to = labels.Parse(absl::StripAsciiWhitespace(sides.second));
    if (!from.ok() || !to.ok() || !labels.replacements_.emplace(*from, *to).second) {
      return Invalid("--label-map takes FROM:TO pairs of ",
                     kind == Kind::kWholeNumbers ? "whole numbers" : "labels",
                     ", each FROM once, not ", Quoted(entry));
    }
  }
  return labels;
}

absl::Status Labels::Inherit(std::span<const std::string> classes) {
  for (const std::string& spelling : classes) {
    KVTRAIN_ASSIGN(const Value value, Parse(spelling));
    KVTRAIN_ASSIGN(numbers_[value], AddClass(value, spelling));
  }
  inherited_ = true;
  return absl::OkStatus();
}

absl::StatusOr<int32_t> Labels::Number(absl::string_view label) {
  if (const auto known = by_spelling_.find(label); known != by_spelling_.end())
    return known->second;
  KVTRAIN_ASSIGN(Value value, Replaces(label) ? Value(std::string(label)) : Parse(label));
  std::string spelling(label);
  if (const auto replacement = replacements_.find(value); replacement != replacements_.end()) {
    value = replacement->second;
    spelling = std::visit([](const auto& to) { return absl::StrCat(to); }, value);
  }
  if (!numbers_.contains(value)) {
    if (frozen_ || inherited_) {
      return Invalid("the label ", Quoted(label), " is not ",
                     inherited_ ? "a class of the checkpoint" : "in the training data",
                     "; if it is another spelling, pass --label-map");
    }
    KVTRAIN_ASSIGN(const int32_t number, AddClass(value, spelling));
    numbers_[value] = number;
  }
  return by_spelling_[label] = numbers_[value];
}

absl::StatusOr<int32_t> Labels::AddClass(const Value& value, const std::string& spelling) {
  if (classes_.size() == kMostClasses) {
    return Invalid("there are more than ", kMostClasses, " different labels");
  }
  if (std::holds_alternative<std::string>(value)) {
    const auto [twin, is_new] = by_lower_case_.emplace(absl::AsciiStrToLower(spelling), spelling);
    if (!is_new) {
      return Invalid("the labels ", Quoted(twin->second), " and ", Quoted(spelling),
                     " differ only in case; join them or tell them apart with --label-map");
    }
  }
  classes_.push_back(spelling);
  return static_cast<int32_t>(classes_.size() - 1);
}

absl::Status Labels::Read(absl::string_view label, Example& example) {
  if (kind_ != Kind::kTargets) {
    KVTRAIN_ASSIGN(example.label, Number(label));
  } else if (!absl::SimpleAtod(label, &example.target) ||
             !(std::abs(example.target) < kLargestTarget)) {
    return Invalid("the label ", Quoted(label), " is not a number such as 1234.5");
  }
  return absl::OkStatus();
}

void Labels::Freeze(std::span<int32_t> labels) {
  frozen_ = true;
  if (kind_ == Kind::kTargets) return;
  std::vector<int32_t> renumbered(classes_.size());
  std::vector<std::string> sorted;
  for (auto& [value, number] : numbers_) {
    renumbered[number] = static_cast<int32_t>(sorted.size());
    sorted.push_back(std::move(classes_[number]));
    number = renumbered[number];
  }
  classes_ = std::move(sorted);
  by_spelling_.clear();
  for (int32_t& label : labels) label = renumbered[label];
}

}  // namespace kvtrain
