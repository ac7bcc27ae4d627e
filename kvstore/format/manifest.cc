#include "kvstore/format/manifest.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "kvstore/base/status.h"
#include "kvstore/format/saved_shard.h"

namespace kvtrain::checkpoint {
namespace {

constexpr const char* kFormatName = "kvtrain checkpoint";
// A manifest ends with the checksum of all the text before it, followed by these characters.
constexpr std::string_view kManifestEnd = "\"\n}\n";
constexpr size_t kChecksumDigits = 16;

// Indexed by proto::KeySpec::Layout and by proto::Encoding.
constexpr std::array kLayoutNames = {"dense", "row_sparse", "table"};
constexpr std::array kKeyTypeNames = {"fp32", "fp64", "fp16", "bf16"};

template <size_t kCount>
int NumberOf(const std::array<const char*, kCount>& names, const std::string& name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw std::invalid_argument(Quoted(name) + " is no layout or type");
  return static_cast<int>(found - names.begin());
}

nlohmann::ordered_json ToJson(const PartFile& part) {
  return {{"file", part.name}, {"bytes", part.bytes}, {"xxh3", part.checksum}};
}

PartFile PartFrom(const nlohmann::json& entry) {
  PartFile part{entry.at("file"), entry.at("bytes"), entry.at("xxh3")};
  if (part.name.find('/') == std::string::npos) return part;
  throw std::invalid_argument(Quoted(part.name) + " is outside the checkpoint");
}

SavedKey KeyFrom(const nlohmann::json& entry) {
  SavedKey key{.rows = entry.at("rows")};
  key.spec.set_layout(
      static_cast<proto::KeySpec::Layout>(NumberOf(kLayoutNames, entry.at("layout"))));
  key.spec.set_dtype(static_cast<proto::Encoding>(NumberOf(kKeyTypeNames, entry.at("dtype"))));
  for (const uint64_t size : entry.at("shape")) key.spec.add_shape(size);
  key.spec.set_chunk_values(entry.at("chunk_values"));
  return key;
}

}  // namespace

std::string PlainName(const std::string& key) {
  return absl::StrReplaceAll(key, {{"_orig_mod.", ""}});
}

SavedKey SavedKey::Of(const proto::KeySpec& spec) {
  SavedKey key;
  key.spec.set_layout(spec.layout());
  key.spec.set_dtype(spec.dtype());
  *key.spec.mutable_shape() = spec.shape();
  key.spec.set_chunk_values(spec.chunk_values());
  return key;
}

bool SavedKey::StoredAs(const SavedKey& other) const {
  return spec.SerializeAsString() == other.spec.SerializeAsString();
}

std::string SavedKey::Describe() const {
  return absl::StrCat(kLayoutNames[spec.layout()], " ", kKeyTypeNames[spec.dtype()], " [",
                      absl::StrJoin(spec.shape(), ", "), "]");
}

absl::StatusOr<Manifest> Manifest::Read(const std::filesystem::path& checkpoint) {
  const std::filesystem::path path = checkpoint / kManifestName;
  const std::ifstream file(path, std::ios::binary);
  if (!file) return Damaged(path, std::strerror(errno));
  std::ostringstream text;
  text << file.rdbuf();
  absl::StatusOr<Manifest> manifest = Parse(text.str());
  if (absl::IsDataLoss(manifest.status())) {
    return Damaged(path, std::string(manifest.status().message()));
  }
  KVTRAIN_TRY(Within(path, manifest.status()));
  if (manifest->partitions.empty()) return Damaged(path, "it lists no partitions");
  return manifest;
}

absl::StatusOr<Manifest> Manifest::Parse(const std::string& text) try {
  const size_t covered = text.size() - std::min(text.size(), kChecksumDigits + kManifestEnd.size());
  if (text.substr(covered) != ChecksumOf({text.data(), covered}).append(kManifestEnd)) {
    return absl::DataLossError("it does not match its checksum");
  }
  const auto json = nlohmann::json::parse(text);
  if (json.at("format") != kFormatName || json.at("version") != kFormatVersion) {
    return Invalid("it has format version ", json.at("version").dump(),
                   ", and this release reads only version ", kFormatVersion);
  }
  Manifest manifest{.created = json.at("created"), .num_workers = json.at("num_workers")};
  for (const auto& entry : json.at("keys")) {
    std::string name;
    if (!absl::CUnescape(entry.at("name").get<std::string>(), &name)) {
      return absl::DataLossError("a key's name is wrongly escaped");
    }
    manifest.keys[name] = KeyFrom(entry);
    if (PlainName(name) != name) manifest.compiled_keys[PlainName(name)] = name;
  }
  for (const auto& entry : json.at("partitions")) manifest.partitions.push_back(PartFrom(entry));
  for (const auto& entry : json.at("workers")) {
    manifest.workers[entry.at("rank")] = {PartFrom(entry), entry.at("has_extra")};
  }
  return manifest;
} catch (const std::exception& error) {
  return absl::DataLossError(error.what());
}

std::string Manifest::ToText() const {
  using Json = nlohmann::ordered_json;
  Json json = {{"format", kFormatName},    {"version", kFormatVersion},
               {"created", created},       {"num_workers", num_workers},
               {"keys", Json::array()},    {"partitions", Json::array()},
               {"workers", Json::array()}, {"xxh3", std::string(kChecksumDigits, '0')}};
  for (const auto& [name, key] : keys) {
    json["keys"].push_back(
        {{"name", EscapedName(name)},
         {"layout", kLayoutNames[key.spec.layout()]},
         {"dtype", kKeyTypeNames[key.spec.dtype()]},
         {"shape", std::vector<uint64_t>(key.spec.shape().begin(), key.spec.shape().end())},
         {"chunk_values", key.spec.chunk_values()},
         {"rows", key.rows}});
  }
  for (const PartFile& part : partitions) json["partitions"].push_back(ToJson(part));
  for (const auto& [rank, worker] : workers) {
    Json& entry =
        json["workers"].emplace_back(Json{{"rank", rank}, {"has_extra", worker.has_extra}});
    entry.update(ToJson(worker.file));
  }
  std::string text = json.dump(1) + "\n";
  const size_t covered = text.size() - kChecksumDigits - kManifestEnd.size();
  return text.replace(covered, kChecksumDigits, ChecksumOf({text.data(), covered}));
}

void Manifest::Merge(const Manifest& partial) {
  for (const auto& [name, key] : partial.keys) {
    keys.try_emplace(name, SavedKey{key.spec}).first->second.rows += key.rows;
  }
  partitions.insert(partitions.end(), partial.partitions.begin(), partial.partitions.end());
  workers.insert(partial.workers.begin(), partial.workers.end());
}

std::string Manifest::NameOf(const std::string& declared) const {
  const auto found = compiled_keys.find(declared);
  return found == compiled_keys.end() || keys.contains(declared) ? declared : found->second;
}

absl::StatusOr<KeyLayout> Manifest::LayoutOf(const std::string& key) const {
  return KeyLayout::Create(key, keys.at(key).spec, partitions.size());
}

const PartFile* Manifest::ExtraFor(uint32_t rank) const {
  const auto has_extra = [](const auto& worker) { return worker.second.has_extra; };
  auto found = workers.find(rank);
  if (found == workers.end() || !has_extra(*found)) {
    found = std::find_if(workers.begin(), workers.end(), has_extra);
  }
  return found == workers.end() ? nullptr : &found->second.file;
}

std::vector<PartFile> Manifest::Files() const {
  std::vector<PartFile> files = partitions;
  for (const auto& [rank, worker] : workers) files.push_back(worker.file);
  return files;
}

}  // namespace kvtrain::checkpoint
