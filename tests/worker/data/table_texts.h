// Tables that tests give as text.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/files.h"
#include "worker/data/load/load.h"

namespace kvtrain {

// `options.valid` is a file's text too. The tables must be small enough to be held in memory.
inline absl::StatusOr<Data> LoadTable(const std::string& text, DataOptions options = {},
                                      const std::string& name = "a.csv") {
  const Scratchpad pad;
  options.train = pad.Write(name, text);
  if (!options.valid.empty()) options.valid = pad.Write("valid", options.valid);
  return LoadData(options);
}

// One column, whose cells are quoted, and labels that alternate.
inline std::string TableOf(const std::vector<std::string>& cells, const char* delimiter = ",",
                           const std::string& name = "x") {
  std::string text = absl::StrCat(name, delimiter, "label\n");
  for (size_t i = 0; i < cells.size(); ++i)
    absl::StrAppend(&text, "\"", cells[i], "\"", delimiter, i % 2, "\n");
  return text;
}

inline auto Contents(const Data& data) {
  const Dataset& set = data.train;
  return std::tuple(data.classes, set.labels, set.targets, set.offsets, set.ids, set.values,
                    set.numbers);
}

}  // namespace kvtrain
