#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "worker/data/tabular/row_reader.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// Watches a column's cells go by, in fixed memory, and then tells which kind it is.
class ColumnProfile {
 public:
  enum class Declared : uint8_t { kNothing, kNumeric, kText };

  ColumnProfile(std::string name, Declared declared)
      : name_(std::move(name)), declared_(declared) {}

  // `row` is asked where a cell is that may be at fault.
  void Observe(absl::string_view cell, const RowReader& row);

  // An error if it is mostly numbers, since it would be a guess to drop the rest or to make it
  // text.
  absl::StatusOr<Column> Decide() const;
  // In one cell, on average.
  double Features(const Column& column) const;
  // The kind and the reasons for it, for people.
  std::string Describe(const Column& column) const;

 private:
  // 2^12 registers estimate a count within about 2%.
  static constexpr int kRegisterBits = 12;

  struct Sighting {
    std::string place;
    std::string cell;
  };

  void ObservePoints(absl::string_view cell, double number, const RowReader& row);
  void CountDistinct(uint64_t hash);
  double Distinct() const;
  bool HoldsCodes() const;

  std::string name_;
  Declared declared_;
  uint64_t missing_ = 0;
  uint64_t filled_ = 0;
  uint64_t numbers_ = 0;
  uint64_t near_numbers_ = 0;
  uint64_t spaces_ = 0;
  bool all_whole_ = true;
  uint64_t zero_led_ = 0;
  bool beyond_doubles_ = false;
  bool has_small_whole_ = false;
  bool points_are_decimal_ = false;
  std::optional<Sighting> first_point_;
  // The first few that look like no number.
  std::set<std::string, std::less<>> spellings_;
  Moments moments_;
  std::optional<Sighting> first_text_;
  std::optional<Sighting> first_near_number_;
  std::array<uint8_t, 1 << kRegisterBits> registers_{};
};

}  // namespace kvtrain
