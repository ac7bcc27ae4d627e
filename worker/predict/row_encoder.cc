#include "worker/predict/row_encoder.h"

#include <array>
#include <charconv>
#include <cmath>
#include <type_traits>

#include "absl/strings/ascii.h"
#include "kvstore/base/status.h"
#include "worker/data/text/cells.h"
#include "worker/data/text/unicode.h"

namespace kvtrain {
namespace {

// Writes a cell as a file would have it.
struct CellSpeller {
  absl::string_view operator()(std::monostate /*missing*/) const { return {}; }

  absl::string_view operator()(bool value) const {
    if (column.is_numeric()) return value ? "1" : "0";
    return value ? "true" : "false";
  }

  absl::string_view operator()(std::string_view text) const {
    return absl::StripAsciiWhitespace(absl::string_view(text.data(), text.size()));
  }

  // The shortest text that reads back as the number. A whole one has no point and no exponent, and
  // nor has a fraction where Python and pandas would write none.
  template <typename Number>
  absl::string_view operator()(Number number) const {
    char* const first = digits.data();
    char* const last = first + digits.size();
    const char* end = nullptr;
    if constexpr (std::is_floating_point_v<Number>) {
      if (std::isnan(number)) return {};
      if (number == 0) return "0";
      const bool is_plain = std::abs(number) >= Number{1e-4} && std::abs(number) < Number{1e20};
      const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
      end = std::to_chars(first, last, number, format).ptr;
    } else {
      end = std::to_chars(first, last, number).ptr;
    }
    return {first, static_cast<size_t>(end - first)};
  }

  const Column& column;
  std::array<char, 32>& digits;
};

absl::Status CheckCurrencyOfCell(const Column& column, absl::string_view cell) {
  const std::string& trained = column.number_format.currency;
  if (trained.empty() || !column.is_numeric()) return absl::OkStatus();
  const absl::string_view given = ParseAmount(cell).currency;
  if (given.empty() || given == trained) return absl::OkStatus();
  return Invalid("column ", Quoted(column.name), " holds amounts in ", trained, ", but ",
                 Quoted(cell), " is in another currency");
}

}  // namespace

RowEncoder::RowEncoder(const Schema& schema) : schema_(schema), trained_marks_(schema.marks()) {
  for (size_t i = 0; i < columns().size(); ++i) {
    in_order_.push_back(i);
    by_name_[columns()[i].name] = i;
    const auto [entry, is_new] = by_folded_name_.emplace(Folded(columns()[i].name), i);
    if (!is_new) entry->second.reset();
  }
}

std::optional<size_t> RowEncoder::FindColumn(std::string_view name) const {
  const absl::string_view given(name.data(), name.size());
  if (const auto found = by_name_.find(given); found != by_name_.end()) return found->second;
  const std::string normal = NormalName(given);
  if (const auto found = by_name_.find(normal); found != by_name_.end()) return found->second;
  const auto found = by_folded_name_.find(Folded(normal));
  return found == by_folded_name_.end() ? std::nullopt : found->second;
}

absl::Status RowEncoder::Append(std::span<const Cell> cells, Dataset& data) const {
  const size_t width = columns().size();
  if (cells.size() % width != 0) return Invalid(cells.size(), " cells are not rows of ", width);
  std::vector<std::array<char, 32>> digits(width);
  std::vector<absl::string_view> texts(width);
  std::vector<DecimalMark> marks(width);
  Example example;
  example.features.reserve(width);
  example.numbers.reserve(width);
  for (size_t row = 0; row < cells.size() / width; ++row) {
    absl::Status status;
    for (size_t i = 0; i < width; ++i) {
      const Cell& cell = cells[row * width + i];
      const bool is_text = std::holds_alternative<std::string_view>(cell);
      texts[i] = std::visit(CellSpeller{columns()[i], digits[i]}, cell);
      marks[i] = is_text ? trained_marks_[i] : DecimalMark::kPoint;
      if (is_text && status.ok()) status = CheckCurrencyOfCell(columns()[i], texts[i]);
    }
    if (status.ok()) status = schema_.Encode(texts, in_order_, marks, example);
    if (!status.ok()) return Within(absl::StrCat("row ", row), status);
    data.Append(example);
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
