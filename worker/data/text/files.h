#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

// The files of a path, a glob or a folder, local or remote. In order of name, so that every worker
// sees the examples in the same order.
absl::StatusOr<std::vector<std::string>> ListFiles(const std::string& pattern);

// The bytes of those files, or nothing if one can be read only once. An empty pattern has none.
absl::StatusOr<std::optional<uint64_t>> SizeOfFiles(const std::string& pattern);

// The name of an image file's labels, as MNIST has it: "train-images-idx3-ubyte" gives
// "train-labels-idx1-ubyte".
std::string LabelFileOf(const std::string& images);

// Removes the label files of the image files, since a folder or a glob matches those too.
std::vector<std::string> WithoutLabelFiles(std::vector<std::string> files);

}  // namespace kvtrain
