#include "worker/data/labels.h"

#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kvstore/base/status.h"
#include "worker/data/packed_json.h"
#include "worker/data/text/unicode.h"

namespace kvtrain {
namespace {

// Adds to `respelled` the case-folded forms that several different spellings share.
void AddRespelled(std::span<const std::string> spellings, std::set<std::string>& respelled) {
  absl::flat_hash_map<std::string, absl::string_view> first;
  for (const std::string& spelling : spellings) {
    const auto entry = first.try_emplace(Folded(spelling), spelling).first;
    if (entry->second != spelling) respelled.insert(entry->first);
  }
}

}  // namespace

Labels::Value Labels::TextValue(absl::string_view text, const Distinct& distinct) const {
  if (rules_ == kLiteralRules) return std::string(text);
  std::string folded = Folded(text);
  if (distinct.contains(folded)) absl::StrAppend(&folded, "\n", text);
  return folded;
}

absl::StatusOr<Labels::Value> Labels::Parse(absl::string_view label,
                                            const Distinct& distinct) const {
  if (int64_t whole = 0; absl::SimpleAtoi(label, &whole)) return whole;
  double value = 0;
  const bool is_number = absl::SimpleAtod(label, &value) && std::abs(value) < 0x1p53;
  if (is_number && value == std::floor(value)) return static_cast<int64_t>(value);
  if (!is_number && !label.empty() && kind_ == Kind::kWholeNumbersOrText)
    return TextValue(label, distinct);
  return Invalid("the label ", Quoted(label), " is not a whole number",
                 is_number ? "; to predict amounts, pass --task regress" : "");
}

absl::StatusOr<Labels> Labels::Create(const std::string& label_map, Kind kind, int rules) {
  if (kind == Kind::kTargets && !label_map.empty()) {
    return Invalid("--label-map is for classes, not for --task regress");
  }
  Labels labels;
  labels.kind_ = kind;
  labels.rules_ = rules;
  KVTRAIN_TRY(labels.ReadMap(label_map));
  return labels;
}

absl::Status Labels::ReadMap(const std::string& label_map) {
  const std::vector<std::string> entries = absl::StrSplit(label_map, ',', absl::SkipEmpty());
  std::vector<std::string> sources;
  std::vector<std::string> targets;
  for (const std::string& entry : entries) {
    const std::pair<absl::string_view, absl::string_view> sides =
        absl::StrSplit(entry, absl::MaxSplits(':', 1));
    sources.emplace_back(absl::StripAsciiWhitespace(sides.first));
    targets.emplace_back(absl::StripAsciiWhitespace(sides.second));
  }
  AddRespelled(sources, distinct_sources_);
  AddRespelled(targets, distinct_classes_);
  for (size_t i = 0; i < entries.size(); ++i) {
    absl::StatusOr<Value> from = Parse(sources[i], distinct_sources_);
    // A label such as 1.5 is not a valid class, but the map may rename it to one.
    if (!from.ok() && kind_ == Kind::kWholeNumbersOrText)
      from = TextValue(sources[i], distinct_sources_);
    const absl::StatusOr<Value> to = Parse(targets[i], distinct_classes_);
    if (to.ok() && std::holds_alternative<int64_t>(*to))
      targets[i] = absl::StrCat(std::get<int64_t>(*to));
    if (!from.ok() || !to.ok() || !replacements_.emplace(*from, targets[i]).second) {
      return Invalid("--label-map takes FROM:TO pairs of ",
                     kind_ == Kind::kWholeNumbers ? "whole numbers" : "labels",
                     ", each FROM once, not ", Quoted(entries[i]));
    }
  }
  return absl::OkStatus();
}

absl::Status Labels::Inherit(std::span<const std::string> classes) {
  AddRespelled(classes, distinct_classes_);
  for (const std::string& spelling : classes) {
    KVTRAIN_ASSIGN(const Value value, Parse(spelling, distinct_classes_));
    KVTRAIN_ASSIGN(numbers_[value], AddClass(spelling));
  }
  inherited_ = true;
  return absl::OkStatus();
}

absl::StatusOr<int32_t> Labels::Number(absl::string_view label) {
  if (const auto known = by_spelling_.find(label); known != by_spelling_.end())
    return known->second;
  KVTRAIN_ASSIGN(const Value source, Replaces(label) ? TextValue(label, distinct_sources_)
                                                     : Parse(label, distinct_sources_));
  const auto replacement = replacements_.find(source);
  const bool replaced = replacement != replacements_.end();
  const std::string spelling = replaced ? replacement->second : std::string(label);
  KVTRAIN_ASSIGN(const Value value, Parse(spelling, distinct_classes_));
  const bool is_new = !numbers_.contains(value);
  if (is_new) {
    if (frozen_ || inherited_) {
      return Invalid("the label ", Quoted(label), " is not ",
                     inherited_ ? "a class of the checkpoint" : "in the training data",
                     "; if it is another spelling, pass --label-map");
    }
    KVTRAIN_ASSIGN(const int32_t number, AddClass(spelling));
    numbers_[value] = number;
  }
  const int32_t number = numbers_[value];
  if (joined_.empty() && std::holds_alternative<std::string>(value) &&
      classes_[number] != spelling) {
    joined_ = absl::StrCat("labels that differ only in case or form are one class, as ",
                           Quoted(classes_[number]), " and ", Quoted(spelling));
  }
  // The cache is bounded, since one class may have any number of spellings.
  if (by_spelling_.size() >= 2 * kMaxClasses && !is_new) return number;
  by_spelling_[label] = number;
  spellings_.emplace_back(label);
  return number;
}

absl::StatusOr<int32_t> Labels::AddClass(const std::string& spelling) {
  if (classes_.size() == kMaxClasses) {
    return Invalid("there are more than ", kMaxClasses, " different labels");
  }
  classes_.push_back(spelling);
  return static_cast<int32_t>(classes_.size() - 1);
}

absl::Status Labels::Read(absl::string_view label, Example& example, DecimalMark mark) {
  if (kind_ != Kind::kTargets) {
    KVTRAIN_ASSIGN(example.label, Number(label));
    return absl::OkStatus();
  }
  std::optional<double> target =
      ReadNumber(label, rules_ == kLiteralRules ? DecimalMark::kPlain : mark);
  // A run's fingerprint of its data tells -0 from 0.
  if (target == 0 && label.front() == '-') target = -0.0;
  if (!target) return Invalid("the label ", Quoted(label), " is not a number such as 1234.5");
  example.target = *target;
  return absl::OkStatus();
}

nlohmann::json Labels::State() const {
  auto state = nlohmann::json::array();
  for (const std::string& spelling : spellings_) state.push_back(Packed(spelling));
  return state;
}

absl::Status Labels::Merge(const nlohmann::json& state) {
  for (const nlohmann::json& spelling : state) KVTRAIN_TRY(Number(UnpackedText(spelling)).status());
  return absl::OkStatus();
}

void Labels::Freeze(std::span<int32_t> labels) {
  frozen_ = true;
  if (kind_ == Kind::kTargets || inherited_) return;
  std::vector<int32_t> renumbered(classes_.size());
  std::vector<std::string> sorted;
  for (auto& [value, number] : numbers_) {
    renumbered[number] = static_cast<int32_t>(sorted.size());
    sorted.push_back(std::move(classes_[number]));
    number = renumbered[number];
  }
  classes_ = std::move(sorted);
  by_spelling_.clear();
  spellings_.clear();
  for (int32_t& label : labels) label = renumbered[label];
}

}  // namespace kvtrain
