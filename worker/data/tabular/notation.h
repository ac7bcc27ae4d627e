// How the numbers of a column are written, which may differ from file to file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "worker/data/tabular/row_reader.h"
#include "worker/data/text/numbers.h"

namespace kvtrain {

struct Notation {
  DecimalMark mark = DecimalMark::kUnknown;
  // That of the file in which the mark was found. It says nothing about a file with another one.
  char delimiter = ',';
  // Empty if no cell has one.
  std::string currency;
};

// From --decimal, which may be empty.
absl::StatusOr<DecimalMark> ParseDecimalMark(const std::string& text);

// Watches the cells of some columns, and finds the decimal mark that each has in each file.
class NotationFinder {
 public:
  struct Subject {
    std::string name;
    // What earlier files showed.
    Notation notation;
    // The user named it in --numeric, which says that "2.174" has a decimal point.
    bool declared = false;
  };

  // The `given` mark, if known, settles what a column's own cells leave open.
  NotationFinder(std::vector<Subject> subjects, size_t files, DecimalMark given);

  // The files must come in order, and the cell must not be missing.
  Amount Observe(size_t file, size_t column, absl::string_view cell, const RowReader& row);
  // Call it after the last cell, and before what follows.
  void Finish();

  // Why the column cannot be read as numbers without a guess, or OK.
  const absl::Status& status(size_t column) const { return statuses_[column]; }
  const Notation& notation(size_t column) const { return subjects_[column].notation; }
  // By file, and then by column.
  const std::vector<std::vector<DecimalMark>>& marks() const { return marks_; }
  // Whether a cell such as "1,234" turned out to have a decimal comma.
  bool settled_on_comma() const { return settled_on_comma_; }

 private:
  // Of one column in the current file.
  struct Evidence {
    std::optional<Sighting> point_only;
    std::optional<Sighting> comma_only;
    std::optional<Sighting> ambiguous;
    uint64_t ambiguous_count = 0;
    // Whole numbers with no separator, other than 0, below 1000 and from there on.
    bool has_small_whole = false;
    bool has_large_whole = false;
    bool has_text = false;
  };

  void ObserveCurrency(size_t column, absl::string_view currency, absl::string_view cell,
                       const RowReader& row);
  DecimalMark MarkOfFile() const;
  absl::StatusOr<DecimalMark> MarkOfColumn(size_t column, DecimalMark of_file) const;
  bool ImpliesPoint(const Subject& subject, const Evidence& evidence, absl::string_view cell) const;

  std::vector<Subject> subjects_;
  DecimalMark given_;
  size_t file_ = 0;
  char delimiter_ = ',';
  std::vector<Evidence> evidence_;
  std::vector<absl::Status> statuses_;
  std::vector<std::vector<DecimalMark>> marks_;
  bool settled_on_comma_ = false;
};

}  // namespace kvtrain
