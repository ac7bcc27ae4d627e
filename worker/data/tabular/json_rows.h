// JSON lines: an object on each line, whose keys are the columns.
#pragma once

#include <memory>

#include "worker/data/tabular/row_reader.h"

namespace kvtrain {

// The keys in the file's first lines, or in as many as the hints ask for.
absl::StatusOr<Names> FindJsonKeys(const std::string& path, const LayoutHints& hints);

// An absent key is a missing value.
std::unique_ptr<RowReader> JsonRows(const Layout& layout, LineReader lines);

// Whether the error is that of a key which the layout lacks. See Layout::refuses_other_keys.
bool IsOtherKeyError(const absl::Status& status);

}  // namespace kvtrain
