#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "worker/data/example.h"

namespace kvtrain {

// Reads the labels of a data set, and numbers its classes. Whole numbers are compared by value:
// "+1" is "1.0".
class Labels {
 public:
  static constexpr size_t kMostClasses = 1 << 16;

  enum class Kind : uint8_t { kWholeNumbers, kWholeNumbersOrText, kTargets };

  // `label_map` is empty or "FROM:TO,...", and applies to every label read.
  static absl::StatusOr<Labels> Create(const std::string& label_map,
                                       Kind kind = Kind::kWholeNumbers);

  // Before any label is read: these are the classes, whichever of them the data has.
  absl::Status Inherit(std::span<const std::string> classes);

  // Before Freeze a new label gets a provisional number; after it, a new label is an error.
  absl::StatusOr<int32_t> Number(absl::string_view label);
  // Sets the example's class number or its target.
  absl::Status Read(absl::string_view label, Example& example);

  // Whether the label map replaces this very spelling.
  bool Replaces(absl::string_view label) const {
    return replacements_.contains(std::string(label));
  }

  // Renumbers the classes, and the `labels` read so far: numbers by value, and then text.
  void Freeze(std::span<int32_t> labels);

  // By number, as first spelled. Empty for targets.
  const std::vector<std::string>& classes() const { return classes_; }

 private:
  using Value = std::variant<int64_t, std::string>;

  absl::StatusOr<Value> Parse(absl::string_view label) const;
  absl::StatusOr<int32_t> AddClass(const Value& value, const std::string& spelling);

  Kind kind_ = Kind::kWholeNumbers;
  std::map<Value, Value> replacements_;
  std::map<Value, int32_t> numbers_;
  absl::flat_hash_map<std::string, int32_t> by_spelling_;
  absl::flat_hash_map<std::string, std::string> by_lower_case_;
  std::vector<std::string> classes_;
  bool inherited_ = false;
  bool frozen_ = false;
};

}  // namespace kvtrain
