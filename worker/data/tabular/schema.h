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
#include "worker/data/dataset.h"
#include "worker/data/number_profile.h"
#include "worker/data/rules.h"
#include "worker/data/tabular/crosses.h"
#include "worker/data/tabular/number_format.h"
#include "worker/data/tabular/spellings.h"
#include "worker/data/text/times.h"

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
    // Four fields: the time as a kNumber, and ids for its hour, its weekday and its month.
    kTime,
    // An id for the whole list, in any order, and one for each item.
    kList,
  };

  bool is_numeric() const { return kind == Kind::kNumber || kind == Kind::kRecurringNumber; }
  size_t fields() const { return kind == Kind::kTime ? 4 : 1; }
  // The number that an example has for this value.
  double Standardised(double value) const;
  // For a column of times, and a cell that is not missing.
  absl::StatusOr<double> TimeOf(absl::string_view cell) const;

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
  // For numbers and times, as NumberProfile gives them.
  std::vector<double> quantiles;
  DateOrder date_order = DateOrder::kUnknown;
};

// One bag of an example's features.
struct Field {
  size_t column;
  // The id that a missing cell has.
  uint64_t missing_id;
  // Whether its first feature names a value that other examples may have too: the field's key.
  bool has_key;
  // Whether the example has a number for it.
  bool has_number;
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
  // and has the decimal mark marks[i]. `numbers` are as a RowReader's. Thread-safe.
  absl::Status Encode(std::span<const absl::string_view> cells, std::span<const size_t> indices,
                      std::span<const DecimalMark> marks, Example& example,
                      std::span<const double> numbers = {}) const;

  // Chooses the crosses, by how many different values each column has in so many records.
  void ChooseCrosses(std::span<const double> distinct, uint64_t records);
  void set_crosses(std::vector<Cross> crosses) { crosses_ = std::move(crosses); }

  const std::vector<Column>& columns() const { return columns_; }
  std::vector<std::string> names() const;
  const std::vector<Field>& fields() const { return fields_; }
  // Those with the fewest combinations come first.
  const std::vector<Cross>& crosses() const { return crosses_; }
  // A dataset with the dimensions of the examples, and none of them.
  Dataset EmptyDataset() const;
  // The columns' decimal marks in the training data.
  std::vector<DecimalMark> marks() const;
  int rules() const { return rules_; }
  const std::string& label() const { return label_; }
  const std::vector<std::string>& file_columns() const { return file_columns_; }

 private:
  std::vector<Column> columns_;
  // A hash seed for each column, so that the same text in two columns has different ids.
  std::vector<uint64_t> seeds_;
  std::vector<Field> fields_;
  std::vector<Cross> crosses_;
  std::string label_;
  std::vector<std::string> file_columns_;
  int rules_ = kReadingRules;
};

}  // namespace kvtrain
