#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "worker/data/tabular/row_reader.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// Collects statistics of a column's cells in fixed memory, and then infers the column's kind.
class ColumnProfile {
 public:
  enum class Declared : uint8_t { kNothing, kNumeric, kText };

  // The memory for tracking spellings is divided among the table's `columns`.
  ColumnProfile(std::string name, uint64_t seed, Declared declared, size_t columns);

  // Whether Observe needs a cell's value as a number.
  bool takes_numbers() const { return declared_ != Declared::kText; }

  void ObserveMissing(absl::string_view cell);
  // `row` gives the location of a cell that an error may have to name.
  void Observe(absl::string_view cell, std::optional<double> number, const RowReader& row);

  // Returns an error if the cells are mostly but not all numbers, since it would be a guess to drop
  // the rest or to treat the column as text.
  absl::StatusOr<Column> Decide() const;
  // The mean number of features that a cell becomes.
  double Features(const Column& column) const;
  // The column's kind and statistics, for the user.
  std::string Describe(const Column& column) const;

 private:
  // HyperLogLog with 2^12 registers estimates the number of distinct values within about 2%.
  static constexpr int kRegisterBits = 12;

  void ObserveNumber(absl::string_view cell, double number);
  absl::StatusOr<Column> DecideKind() const;
  bool Recurs() const;
  bool NearlyAllDiffer() const;
  void CountDistinct(uint64_t hash);
  double Distinct() const;
  bool HoldsCodes() const;

  std::string name_;
  uint64_t seed_;
  Declared declared_;
  uint64_t missing_ = 0;
  uint64_t filled_ = 0;
  uint64_t numbers_ = 0;
  uint64_t near_numbers_ = 0;
  uint64_t spaces_ = 0;
  bool all_whole_ = true;
  uint64_t zero_led_ = 0;
  // Whole numbers, written in full, that a double does not hold exactly.
  uint64_t beyond_doubles_ = 0;
  // The first few distinct cells that do not look like numbers.
  std::set<std::string, std::less<>> spellings_;
  NumberProfile values_;
  SpellingTracker text_spellings_;
  std::optional<uint64_t> first_missing_spelling_;
  bool missing_is_respelled_ = false;
  // The ids of the 1st, 2nd, 4th, 8th... cell that is not missing, as a text and as a number.
  std::vector<uint64_t> sample_text_ids_;
  std::vector<uint64_t> sample_number_ids_;
  std::optional<LocatedCell> first_text_;
  std::optional<LocatedCell> first_near_number_;
  std::array<uint8_t, 1 << kRegisterBits> registers_{};
};

}  // namespace kvtrain
