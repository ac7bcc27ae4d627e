// How a table's cells become features. It is stored with the model, whose ids depend on it.
// docs/data.md states the rules.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "worker/data/example.h"
#include "worker/data/number_profile.h"
#include "worker/data/rules.h"
#include "worker/data/tabular/number_format.h"
#include "worker/data/tabular/spellings.h"

namespace kvtrain {

struct Column {
  enum class Kind : uint8_t {
    // Standardised, and with an id for the range that it is in.
    kNumber,
    // Standardised, and with an id for each value: whole numbers that recur, as codes and counts
    // do.
    kRecurringNumber,
    // An id for each text.
    kText,
    // An id for each word, and each pair of neighbours.
    kWords,
  };

  bool is_numeric() const { return kind == Kind::kNumber || kind == Kind::kRecurringNumber; }

  // In the form of NormalName.
  std::string name;
  Kind kind = Kind::kText;
  Scale scale;

  // A schema of kLiteralRules has none of the rest.
  std::optional<OutlierBounds> bounds;
  NumberFormat number_format;
  RespelledValues respelled;
  // For a column whose training values recurred: about how many distinct ones there were, and the
  // ids of a few cells.
  uint64_t recurring_values = 0;
  std::vector<uint64_t> sample_ids;
};

class Schema {
 public:
  Schema() = default;
  // `file_columns` are those of a file that has no header, the label among them; or none.
  Schema(std::vector<Column> columns, std::string label, std::vector<std::string> file_columns,
         int rules = kReadingRules);

  static absl::StatusOr<Schema> FromJson(const std::string& text, int rules);
  std::string ToJson() const;

  // Sets the features and numbers of `example`, but not its label. Column i is cells[indices[i]],
  // has the decimal mark marks[i], and becomes field i, whose first feature stands for its value.
  // Thread-safe.
  absl::Status Encode(std::span<const absl::string_view> cells, std::span<const size_t> indices,
                      std::span<const DecimalMark> marks, Example& example) const;

  const std::vector<Column>& columns() const { return columns_; }
  std::vector<std::string> names() const;
  size_t numeric_columns() const;
  // The columns' decimal marks in the training data.
  std::vector<DecimalMark> marks() const;
  int rules() const { return rules_; }
  const std::string& label() const { return label_; }
  const std::vector<std::string>& file_columns() const { return file_columns_; }

 private:
  std::vector<Column> columns_;
  // A hash seed for each column, so that the same text in two columns has different ids.
  std::vector<uint64_t> seeds_;
  std::string label_;
  std::vector<std::string> file_columns_;
  int rules_ = kReadingRules;
};

}  // namespace kvtrain
