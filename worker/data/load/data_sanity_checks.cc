#include "worker/data/load/data_sanity_checks.h"

#include "absl/strings/str_format.h"

namespace kvtrain {

void DataSanityChecks::Observe(size_t file, const RowReader& row, int32_t label) {
  if (records_++ == 0) first_ = {file, row.place().line};
  first_label_count_ += label == 0 ? 1 : 0;
  const size_t lines = row.lines_of_record();
  if (lines == 1) return;
  ++long_records_;
  if (lines <= max_lines_) return;
  max_lines_ = lines;
  longest_ = {file, row.place().line};
}

nlohmann::json DataSanityChecks::State() const { return *this; }

void DataSanityChecks::Merge(const nlohmann::json& state, size_t first_file, size_t lines_before) {
  const auto next = state.get<DataSanityChecks>();
  if (records_ == 0) {
    first_ = next.first_;
    first_label_count_ = next.first_label_count_;
  }
  records_ += next.records_;
  long_records_ += next.long_records_;
  if (next.max_lines_ <= max_lines_) return;
  max_lines_ = next.max_lines_;
  longest_ = next.longest_;
  if (longest_.file == first_file) longest_.line += lines_before;
}

absl::Status DataSanityChecks::Report(const std::vector<Layout>& files,
                                      const std::vector<std::string>& classes,
                                      std::vector<std::string>& notes) const {
  constexpr size_t kFewRecords = 100;
  if (long_records_ > 0) {
    notes.push_back(
        absl::StrFormat("%d records have newlines within quotes; the longest, at %s, has %d lines",
                        long_records_, longest_.Location(files), max_lines_));
  }
  if (records_ <= kFewRecords || classes.empty()) return absl::OkStatus();
  if (first_label_count_ == 1 && !files.front().has_header) {
    notes.push_back(absl::StrCat(first_.Location(files), ": no other record has the label ",
                                 Quoted(classes[0]),
                                 "; if the line is a header, leave out --columns"));
  }
  if (2 * classes.size() <= records_) return absl::OkStatus();
  return Invalid("the ", records_, " examples have ", classes.size(),
                 " different labels; to predict amounts, pass --task regress");
}

}  // namespace kvtrain
