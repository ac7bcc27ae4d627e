#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <string_view>

#include "worker/data/columnar/columnar_file.h"
#include "worker/data/text/spell.h"

namespace kvtrain {

// Fills a CellColumn. A cell gets no value if it is missing, one, or as a list any number.
class CellWriter {
 public:
  // With `has_numbers`, every value comes through Add, as an integer or a double.
  CellWriter(CellColumn& column, bool has_numbers);

  void BeginCell() {
    if (as_numbers_) column_.numbers.push_back(NAN);
  }
  void BeginList();
  void EndCell() {
    if (as_numbers_) return;
    if (in_list_) column_.text += ']';
    in_list_ = false;
    column_.ends.push_back(column_.text.size());
  }

  template <typename Number>
  void Add(Number number) {
    if (as_numbers_) {
      column_.numbers.back() = static_cast<double>(number);
      return;
    }
    if (!in_list_) return SpellNumber(number, column_.text);
    item_.clear();
    SpellNumber(number, item_);
    SpellListItem(item_, column_.text);
  }
  void AddText(std::string_view text) {
    if (in_list_) return SpellListItem(text, column_.text);
    column_.text += text;
  }
  // As text if they are UTF-8, and otherwise in hexadecimal.
  void AddBytes(std::string_view bytes) {
    const bool is_ascii =
        std::accumulate(bytes.begin(), bytes.end(), 0, std::bit_or<unsigned char>()) < 0x80;
    return is_ascii ? AddText(bytes) : AddOtherBytes(bytes);
  }
  void AddBool(bool value) { AddText(value ? "True" : "False"); }
  void AddHalf(uint16_t bits);
  void AddUuid(std::string_view bytes);
  void AddDate(int64_t days);
  // Both count ticks, of which a second has `per_second`.
  void AddTimestamp(int64_t ticks, int64_t per_second);
  void AddTimeOfDay(int64_t ticks, int64_t per_second);

 private:
  void AddOtherBytes(std::string_view bytes);

  CellColumn& column_;
  const bool as_numbers_;
  bool in_list_ = false;
  std::string item_;
};

}  // namespace kvtrain
