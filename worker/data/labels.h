#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "worker/data/example.h"
#include "worker/data/rules.h"
#include "worker/data/text/numbers.h"

namespace kvtrain {

// Reads the labels of a data set, and numbers its classes. Whole numbers are compared by value:
// "+1" is "1.0". Texts are compared in any case and Unicode form, unless the label map or an
// earlier run tells them apart.
class Labels {
 public:
  static constexpr size_t kMaxClasses = 1 << 16;

  enum class Kind : uint8_t { kWholeNumbers, kWholeNumbersOrText, kTargets };

  // `label_map` is empty or "FROM:TO,...", and applies to every label read.
  static absl::StatusOr<Labels> Create(const std::string& label_map,
                                       Kind kind = Kind::kWholeNumbers, int rules = kReadingRules);

  // Fixes the classes to an earlier run's, whichever of them the data has. Call it before any label
  // is read.
  absl::Status Inherit(std::span<const std::string> classes);

  // Before Freeze a new label gets a provisional number; after it, a new label is an error.
  absl::StatusOr<int32_t> Number(absl::string_view label);
  // Sets the example's class number or its target.
  absl::Status Read(absl::string_view label, Example& example,
                    DecimalMark mark = DecimalMark::kPlain);

  // Whether the label map replaces this text.
  bool Replaces(absl::string_view label) const {
    return replacements_.contains(TextValue(label, distinct_sources_));
  }

  // Whether this text is one of the classes so far.
  bool HasClass(absl::string_view label) const {
    return numbers_.contains(TextValue(label, distinct_classes_));
  }

  // The labels that have been read. Merging those has the effect of reading them.
  nlohmann::json State() const;
  absl::Status Merge(const nlohmann::json& state);

  // Renumbers the classes, and the `labels` read so far: numbers by value, and then text.
  void Freeze(std::span<int32_t> labels);

  // The classes' names in the order of their numbers, as first spelled. Empty for regression.
  const std::vector<std::string>& classes() const { return classes_; }
  // A note for the user, on the first two spellings that were taken for one class. May be empty.
  const std::string& joined() const { return joined_; }

 private:
  using Value = std::variant<int64_t, std::string>;

  // The case-folded forms of the texts whose spellings count as different labels.
  using Distinct = std::set<std::string>;

  Value TextValue(absl::string_view text, const Distinct& distinct) const;
  absl::StatusOr<Value> Parse(absl::string_view label, const Distinct& distinct) const;
  absl::Status ReadMap(const std::string& label_map);
  absl::StatusOr<int32_t> AddClass(const std::string& spelling);

  Kind kind_ = Kind::kWholeNumbers;
  int rules_ = kReadingRules;
  Distinct distinct_sources_;
  Distinct distinct_classes_;
  std::map<Value, std::string> replacements_;
  std::map<Value, int32_t> numbers_;
  absl::flat_hash_map<std::string, int32_t> by_spelling_;
  std::vector<std::string> spellings_;
  std::string joined_;
  std::vector<std::string> classes_;
  bool inherited_ = false;
  bool frozen_ = false;
};

}  // namespace kvtrain
