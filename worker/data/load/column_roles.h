#pragma once

#include <optional>
#include <string>

#include "worker/data/load/data.h"
#include "worker/data/tabular/column_profile.h"
#include "worker/data/tabular/record_columns.h"

namespace kvtrain {

// The columns that --columns, --label, --numeric, --text, --ignore, --weight and --group name.
struct ColumnRoles {
  static absl::StatusOr<ColumnRoles> Read(const DataOptions& options, bool criteo);

  absl::StatusOr<LayoutHints> Hints(const DataOptions& options) const;
  // Chooses the label among the candidates, and spells all names as the layout does.
  absl::Status Resolve(const Layout& layout);
  // Gives each of the schema's columns the role that it had. The layout must have no other
  // features.
  absl::Status Inherit(const Schema& schema, const Layout& layout);

  // The feature columns, sorted by name so that the order of a file's columns plays no part.
  Names FeaturesOf(const Layout& layout) const;
  ColumnProfile::Declared KindOf(const std::string& name) const;

  Names file_columns;
  // The candidates for the label's name. After Resolve, only the label.
  Names labels;
  std::optional<Names> numeric;
  Names text;
  Names ignored;
  ExtraColumns extra;
};

}  // namespace kvtrain
