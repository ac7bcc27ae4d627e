#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace kvtrain {

// Numbers the labels of a data set. Labels are whole numbers, compared by value: "+1" is "1.0".
class Classes {
 public:
  static constexpr size_t kMostClasses = 1 << 16;

  // `label_map` is empty or "FROM:TO,...", and applies to every label read.
  static absl::StatusOr<Classes> Create(const std::string& label_map);

  // Before Freeze a new label gets a provisional number; after it, a new label is an error.
  absl::StatusOr<int32_t> Number(absl::string_view label);

  // Renumbers the classes, and the `labels` read so far, in order of value.
  void Freeze(std::span<int32_t> labels);

  // By number, as first spelled.
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::map<int64_t, int64_t> replacements_;
  std::map<int64_t, int32_t> numbers_;
  std::vector<std::string> names_;
  bool frozen_ = false;
};

}  // namespace kvtrain
