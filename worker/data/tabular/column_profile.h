#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "worker/data/tabular/distinct_values.h"
#include "worker/data/tabular/row_reader.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// Collects statistics of a column's cells in fixed memory, and then infers the column's kind. The
// result does not depend on the order of the cells.
class ColumnProfile {
 public:
  enum class Declared : uint8_t { kNothing, kNumeric, kText };

  // The memory for statistics is divided among the table's `columns`.
  ColumnProfile(std::string name, uint64_t seed, Declared declared, size_t columns);

  // Whether Observe needs a cell's value as a number.
  bool takes_numbers() const { return declared_ != Declared::kText; }

  void ObserveMissing(absl::string_view cell);
  // `place` is for an error that may have to name the cell.
  void Observe(absl::string_view cell, std::optional<double> number, const RecordPlace& place);

  // A merged profile cannot name the cells in its errors.
  nlohmann::json State() const;
  void Merge(const nlohmann::json& state);

  // Returns an error if the cells are mostly but not all numbers, since it would be a guess to drop
  // the rest or to treat the column as text.
  absl::StatusOr<Column> Decide() const;
  // The mean number of features that a cell becomes.
  double Features(const Column& column) const;
  // The column's kind and statistics, for the user.
  std::string Describe(const Column& column) const;
  // About how many different values it has.
  double Distinct() const;
  // The same for the same cells in any order, however the column is declared.
  uint64_t Fingerprint() const { return tallies_[kSumOfIds]; }

 private:
  // What is counted, mostly of the cells that are not missing.
  enum Tally : uint8_t {
    kMissing,
    kFilled,
    kNumbers,
    kFractions,
    kZeroLed,
    // Whole numbers, written in full, that a double does not hold exactly.
    kBeyondDoubles,
    kNearNumbers,
    kSpaces,
    // Times in either order of day and month, in each of the two, and in one only by a guess.
    kTimes,
    kDayFirstTimes,
    kMonthFirstTimes,
    kAmbiguousTimes,
    kBracketed,
    kBarred,
    // Items of the last two kinds of cell, beyond the first of each.
    kFurtherItems,
    kSumOfIds,
    kTallies,
  };

  double Share(Tally tally) const;
  void ObserveNumber(absl::string_view cell, double number);
  void ObserveText(absl::string_view cell, uint64_t id, const RecordPlace& place);
  void ObserveTime(const TimeReading& time);
  absl::StatusOr<Column> DecideKind() const;
  // Nothing unless all cells are times, and show their order or need none.
  std::optional<DateOrder> OrderOfTimes() const;
  std::string DescribeText() const;
  bool Recurs() const;
  bool NearlyAllDiffer() const;
  bool HoldsCodes() const;

  std::string name_;
  uint64_t seed_;
  Declared declared_;
  bool names_times_;
  std::array<uint64_t, kTallies> tallies_{};
  // The first few distinct cells that do not look like numbers.
  std::set<std::string, std::less<>> spellings_;
  NumberProfile values_;
  NumberProfile day_first_times_;
  NumberProfile month_first_times_;
  SpellingTracker text_spellings_;
  // Of the cells' NumberId, or else of the sum of their items' TextId.
  DistinctValues distinct_;
  // Of every cell's TextId.
  DistinctValues distinct_texts_;
  std::optional<LocatedCell> first_text_;
  std::optional<LocatedCell> first_near_number_;
};

}  // namespace kvtrain
