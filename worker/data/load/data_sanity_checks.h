#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "worker/data/tabular/table_source.h"

namespace kvtrain {

// Watches the training records for what is valid but probably a mistake.
class DataSanityChecks {
 public:
  void Observe(const RowReader& row, int32_t label) {
    if (records_++ == 0) first_location_ = row.Location();
    first_label_count_ += label == 0 ? 1 : 0;
    if (row.lines_of_record() == 1) return;
    ++long_records_;
    if (row.lines_of_record() <= max_lines_) return;
    max_lines_ = row.lines_of_record();
    longest_location_ = row.Location();
  }

  // Call it before the labels are frozen.
  absl::Status Report(const TabularDataset& tables, std::vector<std::string>& notes) const {
    const std::vector<std::string>& classes = tables.labels.classes();
    if (long_records_ > 0) {
      notes.push_back(absl::StrFormat(
          "%d records have newlines within quotes; the longest, at %s, has %d lines", long_records_,
          longest_location_, max_lines_));
    }
    if (records_ <= kFewRecords || classes.empty()) return absl::OkStatus();
    if (first_label_count_ == 1 && !tables.record_index.files.front().has_header) {
      notes.push_back(absl::StrCat(first_location_, ": no other record has the label ",
                                   Quoted(classes[0]),
                                   "; if the line is a header, leave out --columns"));
    }
    if (2 * classes.size() <= records_) return absl::OkStatus();
    return Invalid("the ", records_, " examples have ", classes.size(),
                   " different labels; to predict amounts, pass --task regress");
  }

 private:
  static constexpr size_t kFewRecords = 100;

  size_t records_ = 0;
  std::string first_location_;
  size_t first_label_count_ = 0;
  size_t long_records_ = 0;
  size_t max_lines_ = 0;
  std::string longest_location_;
};

}  // namespace kvtrain
