// Arrays of plain values within the JSON that workers exchange, which travels as CBOR.
#pragma once

#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

namespace kvtrain {

template <typename Values>
nlohmann::json Packed(const Values& values) {
  const auto* first = reinterpret_cast<const uint8_t*>(values.data());
  return nlohmann::json::binary({first, first + std::span(values).size_bytes()});
}

template <typename Value>
std::vector<Value> Unpacked(const nlohmann::json& json) {
  const std::vector<uint8_t>& bytes = json.get_binary();
  std::vector<Value> values(bytes.size() / sizeof(Value));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(Value));
  return values;
}

inline std::string UnpackedText(const nlohmann::json& json) {
  return {json.get_binary().begin(), json.get_binary().end()};
}

}  // namespace kvtrain
