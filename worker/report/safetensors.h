#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "worker/models/model.h"

namespace kvtrain {

// The same tensors and metadata give the same bytes. Tensors of int64 must come first, because the
// format allows no padding and readers want them aligned.
absl::Status WriteSafetensors(const std::filesystem::path& path,
                              const std::vector<NamedTensor>& tensors,
                              const std::map<std::string, std::string>& metadata);

}  // namespace kvtrain
