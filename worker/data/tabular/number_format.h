// How the numbers of a column are written, which may differ from file to file.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "worker/data/tabular/row_reader.h"
#include "worker/data/text/numbers.h"

namespace kvtrain {

struct NumberFormat {
  DecimalMark mark = DecimalMark::kUnknown;
  // The delimiter of the file in which the mark was found. The mark is not carried over to a file
  // with another delimiter.
  char delimiter = ',';
  // Empty if no cell has one.
  std::string currency;
};

// Parses --decimal, which may be empty.
absl::StatusOr<DecimalMark> ParseDecimalMark(const std::string& text);

// Watches the cells of some columns, and detects the decimal mark that each has in each file.
class NumberFormatDetector {
 public:
  struct ColumnInfo {
    std::string name;
    // The format that earlier files had.
    NumberFormat number_format;
    // Whether the user named it in --numeric, which says that "2.174" has a decimal point.
    bool declared = false;
  };

  // The `given` mark, if known, applies where a column's own cells are ambiguous.
  NumberFormatDetector(std::vector<ColumnInfo> columns, size_t files, DecimalMark given);

  // The files must come in order, and the cell must not be missing.
  Amount Observe(size_t file, size_t column, absl::string_view cell, const RecordPlace& place);
  // The few cells that have shown anything. Observing only those gives the same result.
  nlohmann::json State() const;
  void Merge(const nlohmann::json& state, const std::vector<Layout>& files);
  // Call it after the last cell, and before the accessors below.
  void Finish();

  // Why the column cannot be read as numbers without a guess, or OK.
  const absl::Status& status(size_t column) const { return statuses_[column]; }
  const NumberFormat& number_format(size_t column) const { return columns_[column].number_format; }
  // The decimal marks, by file and then by column.
  const std::vector<std::vector<DecimalMark>>& marks() const { return marks_; }
  // Whether a cell such as "1,234" turned out to have a decimal comma.
  bool found_decimal_comma() const { return found_decimal_comma_; }

 private:
  // What the cells of one column in the current file show. Each optional is the first such cell.
  struct ObservedMarks {
    std::optional<LocatedCell> point_only;
    std::optional<LocatedCell> comma_only;
    std::optional<LocatedCell> ambiguous;
    // It stops where more would show nothing.
    uint64_t ambiguous_count = 0;
    // Whether a nonzero whole number with no separator was below 1000, and whether one was not.
    bool has_small_whole = false;
    bool has_large_whole = false;
    bool has_text = false;
  };

  struct TellingCell {
    size_t file;
    size_t column;
    std::string cell;
  };

  // These two return whether the cell has shown anything new.
  bool ObserveMarks(const Amount& amount, absl::string_view cell, const RecordPlace& place,
                    ObservedMarks& observed);
  bool ObserveCurrency(size_t column, absl::string_view currency, absl::string_view cell,
                       const RecordPlace& place);
  DecimalMark MarkOfFile() const;
  absl::StatusOr<DecimalMark> MarkOfColumn(size_t column, DecimalMark of_file) const;
  bool ImpliesPoint(const ColumnInfo& info, const ObservedMarks& observed,
                    absl::string_view cell) const;

  std::vector<ColumnInfo> columns_;
  DecimalMark given_;
  size_t file_ = 0;
  char delimiter_ = ',';
  std::vector<ObservedMarks> observed_;
  std::vector<absl::Status> statuses_;
  std::vector<std::vector<DecimalMark>> marks_;
  bool found_decimal_comma_ = false;
  std::vector<TellingCell> telling_cells_;
};

}  // namespace kvtrain
