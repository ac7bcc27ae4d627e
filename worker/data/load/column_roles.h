#pragma once

#include <optional>
#include <string>

#include "worker/data/load/data.h"
#include "worker/data/tabular/column_profile.h"

namespace kvtrain {

// What the flags that name columns say.
struct ColumnRoles {
  static absl::StatusOr<ColumnRoles> Read(const DataOptions& options, bool criteo);

  absl::StatusOr<LayoutHints> Hints(const DataOptions& options) const;
  // Leaves one label, and spells all names as the layout does.
  absl::Status Settle(const Layout& layout);
  // Gives each of the schema's columns the role that it had. The layout must have just those.
  absl::Status Inherit(const Schema& schema, const Layout& layout);

  // In order of name, so that the order of a file's columns plays no part.
  Names FeaturesOf(const Layout& layout) const;
  ColumnProfile::Declared KindOf(const std::string& name) const;

  Names file_columns;
  // At first, all names that the label may have.
  Names labels;
  std::optional<Names> numeric;
  Names text;
  Names ignored;
};

}  // namespace kvtrain
