#include "worker/data/columnar/cell_writer.h"

#include <arrow/util/float16.h>
#include <arrow/util/utf8.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/time/civil_time.h"

namespace kvtrain {
namespace {

std::string Hex(std::string_view bytes) {
  return absl::BytesToHexString({bytes.data(), bytes.size()});
}

std::string SpellTime(int64_t ticks, int64_t per_second) {
  const int64_t rest = (ticks % per_second + per_second) % per_second;
  const absl::CivilSecond time =
      absl::CivilSecond(1970) + (ticks / per_second - (ticks < 0 && rest > 0 ? 1 : 0));
  std::string text = absl::StrFormat("%04d-%02d-%02d %02d:%02d:%02d", time.year(), time.month(),
                                     time.day(), time.hour(), time.minute(), time.second());
  if (rest > 0) absl::StrAppendFormat(&text, ".%06d", rest * 1'000'000 / per_second);
  return text;
}

}  // namespace

CellWriter::CellWriter(CellColumn& column, bool has_numbers)
    : column_(column), as_numbers_(has_numbers && column.wanted == CellColumn::Wanted::kNumbers) {
  column.text.clear();
  column.ends.clear();
  column.numbers.clear();
  arrow::util::InitializeUTF8();
}

void CellWriter::BeginList() {
  if (!in_list_) column_.text += '[';
  in_list_ = true;
}

void CellWriter::AddOtherBytes(std::string_view bytes) {
  if (arrow::util::ValidateUTF8(bytes)) return AddText(bytes);
  AddText(Hex(bytes));
}

void CellWriter::AddHalf(uint16_t bits) { Add(arrow::util::Float16::FromBits(bits).ToFloat()); }

void CellWriter::AddUuid(std::string_view bytes) {
  std::string text = Hex(bytes);
  for (const size_t place : {8, 13, 18, 23}) text.insert(place, 1, '-');
  AddText(text);
}

void CellWriter::AddDate(int64_t days) {
  AddText(absl::FormatCivilTime(absl::CivilDay(1970) + days));
}

void CellWriter::AddTimestamp(int64_t ticks, int64_t per_second) {
  AddText(SpellTime(ticks, per_second));
}

void CellWriter::AddTimeOfDay(int64_t ticks, int64_t per_second) {
  const std::string text = SpellTime(ticks, per_second);
  AddText(std::string_view(text).substr(text.find(' ') + 1));
}

}  // namespace kvtrain
