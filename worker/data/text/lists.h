// Cells that hold several items.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"

namespace kvtrain {

// Whether the cell is in brackets or braces, as JSON, Python, NumPy and SQL write lists.
bool IsBracketedList(absl::string_view cell);

// Visits the items of such a cell, or else the parts between its bars. Missing items are left out.
void ForEachListItem(absl::string_view cell, absl::FunctionRef<void(absl::string_view)> visit);

}  // namespace kvtrain
