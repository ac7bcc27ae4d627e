#include "kvstore/format/safetensors.h"

#include <bit>
#include <nlohmann/json.hpp>
#include <string_view>

#include "kernels/portable.h"
#include "kvstore/format/tensor_stream.h"

namespace kvtrain {

static_assert(std::endian::native == std::endian::little, "files and frames are little-endian");

size_t BytesPerValue(const std::string& dtype) {
  return dtype.ends_with("64") ? 8 : dtype.ends_with("32") ? 4 : dtype.ends_with("16") ? 2 : 1;
}

std::string SafetensorsHeader(std::span<const TensorExtent> tensors,
                              const std::map<std::string, std::string>& metadata) {
  nlohmann::json header = {{"__metadata__", metadata}};
  uint64_t offset = 0;
  for (const auto& [name, dtype, shape, bytes] : tensors) {
    header[name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  std::string text = header.dump();
  text.resize(DivideRoundingUp(text.size(), 8) * 8, ' ');
  const uint64_t length = text.size();
  return text.insert(0, reinterpret_cast<const char*>(&length), sizeof(length));
}

absl::Status WriteSafetensors(const std::filesystem::path& path,
                              std::span<const SafeTensor> tensors,
                              const std::map<std::string, std::string>& metadata,
                              const std::function<void()>& on_progress) {
  TensorStream stream;
  for (const SafeTensor& tensor : tensors) {
    stream.Add(tensor.name, tensor.dtype, tensor.shape,
               [&tensor](ByteSink& sink) { sink.Append(tensor.bytes); });
  }
  const auto observe = [&](std::string_view /*piece*/) {
    if (on_progress) on_progress();
  };
  stream.Seal(metadata, observe);
  return stream.ReplaceFile(path, observe);
}

}  // namespace kvtrain
