#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

// The files of a path, a glob or a folder. In order of name, so that every worker sees the examples
// in the same order.
absl::StatusOr<std::vector<std::string>> ListFiles(const std::string& pattern);

// MNIST and its like name the labels of "train-images-idx3-ubyte" "train-labels-idx1-ubyte".
std::string LabelsBeside(const std::string& images);

// A folder or a glob may well take in the files of labels too.
std::vector<std::string> WithoutLabelFiles(std::vector<std::string> files);

}  // namespace kvtrain
