#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "worker/data/dataset.h"
#include "worker/data/labels.h"
#include "worker/data/progress.h"

namespace kvtrain {

// Calls visit(label, example) for each line "LABEL ID:VALUE ...", with the ids sorted. The label is
// empty where a line has none. An error names the file and line.
absl::Status ForEachInLibSvm(const std::string& path, const std::string& encoding,
                             absl::FunctionRef<absl::Status(absl::string_view, Example&)> visit);

// Reads one labelled line. Returns false for a blank line or a comment.
absl::StatusOr<bool> ReadLibSvmLine(absl::string_view line, Labels& labels, Example& example);

// Appends the file's examples to `data`.
absl::Status ReadLibSvm(const std::string& path, Labels& labels, Dataset& data,
                        const OnProgress& on_progress = {}, const std::string& encoding = {});

}  // namespace kvtrain
