#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "worker/data/tabular/row_reader.h"

namespace kvtrain {

// Watches the training records for what is valid but probably a mistake.
class DataSanityChecks {
 public:
  void Observe(size_t file, const RowReader& row, int32_t label);

  // As RecordObserver's.
  nlohmann::json State() const;
  void Merge(const nlohmann::json& state, size_t first_file, size_t lines_before);

  // `classes` are in the order in which they came.
  absl::Status Report(const std::vector<Layout>& files, const std::vector<std::string>& classes,
                      std::vector<std::string>& notes) const;

 private:
  struct Place {
    std::string Location(const std::vector<Layout>& files) const {
      return RecordPlace{&files[file], line}.Location();
    }

    size_t file = 0;
    size_t line = 0;
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Place, file, line)
  };

  size_t records_ = 0;
  Place first_;
  // Of a divided pass, only in the first part.
  size_t first_label_count_ = 0;
  size_t long_records_ = 0;
  size_t max_lines_ = 0;
  Place longest_;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(DataSanityChecks, records_, first_, first_label_count_,
                                 long_records_, max_lines_, longest_)
};

}  // namespace kvtrain
