#include "kvstore/files/safetensors.h"

#include <bit>
#include <nlohmann/json.hpp>
#include <string_view>

#include "kernels/portable.h"
#include "kvstore/files/output_file.h"

namespace kvtrain {

static_assert(std::endian::native == std::endian::little, "files and frames are little-endian");

absl::Status WriteSafetensors(const std::filesystem::path& path,
                              std::span<const SafeTensor> tensors,
                              const std::map<std::string, std::string>& metadata) {
  nlohmann::json header = {{"__metadata__", metadata}};
  // The first two will be the header's length and the header.
  std::vector<std::string_view> pieces(2);
  size_t offset = 0;
  for (const auto& [name, dtype, shape, bytes] : tensors) {
    header[name] = {
        {"dtype", dtype},
        {"shape", shape},
        {"data_offsets", {offset, offset + bytes.size()}},
    };
    pieces.emplace_back(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    offset += bytes.size();
  }
  std::string text = header.dump();
  text.resize(DivideRoundingUp(text.size(), 8) * 8, ' ');
  const uint64_t length = text.size();
  pieces[0] = {reinterpret_cast<const char*>(&length), sizeof(length)};
  pieces[1] = text;
  return OutputFile::Replace(path, pieces);
}

}  // namespace kvtrain
