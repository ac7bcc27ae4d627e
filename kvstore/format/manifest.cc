#include "kvstore/format/manifest.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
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
  nlohmann::ordered_json json = {
      {"file", part.name}, {"bytes", part.bytes}, {"xxh3", part.checksum}};
  if (part.is_delta) json["delta"] = true;
  return json;
}

std::string NameFrom(const nlohmann::json& entry) {
  std::string name = entry;
  if (name.find('/') == std::string::npos && name != "." && name != "..") return name;
  throw std::invalid_argument(Quoted(name) + " is outside the checkpoint");
}

PartFile PartFrom(const nlohmann::json& entry) {
  return {NameFrom(entry.at("file")), entry.at("bytes"), entry.at("xxh3"),
          entry.value("delta", false)};
}

// ToText puts each member of the manifest on a line that starts with one space, and a string holds
// no line break.
std::string WithoutKeys(const std::string& text) {
  constexpr std::string_view kKeysStart = "\n \"keys\": [\n";
  const size_t start = text.find(kKeysStart);
  const size_t end = text.find("\n ]", start);
  if (end == std::string::npos) return text;
  return text.substr(0, start + kKeysStart.size()) + text.substr(end);
}

SavedKey KeyFrom(const nlohmann::json& entry) {
  SavedKey key{.rows = entry.at("rows")};
  key.spec.set_layout(
      static_cast<proto::KeySpec::Layout>(NumberOf(kLayoutNames, entry.at("layout"))));
  key.spec.set_dtype(static_cast<proto::Encoding>(NumberOf(kKeyTypeNames, entry.at("dtype"))));
  for (const uint64_t size : entry.at("shape")) key.spec.add_shape(size);
  key.spec.set_chunk_values(entry.at("chunk_values"));
  key.spec.set_row_dtype(
      static_cast<proto::Encoding>(NumberOf(kKeyTypeNames, entry.value("row_dtype", "fp32"))));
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
  key.spec.set_row_dtype(spec.row_dtype());
  return key;
}

bool SavedKey::StoredAs(const SavedKey& other) const {
  return spec.SerializeAsString() == other.spec.SerializeAsString();
}

std::string SavedKey::Describe() const {
  return absl::StrCat(kLayoutNames[spec.layout()], " ", kKeyTypeNames[spec.dtype()], " [",
                      absl::StrJoin(spec.shape(), ", "), "]",
                      spec.row_dtype() == proto::ENCODING_BFLOAT16 ? " stored as bf16" : "");
}

absl::StatusOr<Manifest> Manifest::Read(const std::filesystem::path& checkpoint, Keys keys) {
  const std::filesystem::path path = checkpoint / kManifestName;
  const absl::StatusOr<std::string> text = blob::Read(path);
  KVTRAIN_TRY(ReadError(path, text.status()));
  absl::StatusOr<Manifest> manifest = Parse(*text, keys);
  if (absl::IsDataLoss(manifest.status())) {
    return Damaged(path, std::string(manifest.status().message()));
  }
  KVTRAIN_TRY(Within(path, manifest.status()));
  if (manifest->partitions.empty()) return Damaged(path, "it lists no partitions");
  return manifest;
}

absl::StatusOr<Manifest> Manifest::Parse(const std::string& text, Keys keys) try {
  const size_t covered = text.size() - std::min(text.size(), kChecksumDigits + kManifestEnd.size());
  if (text.substr(covered) != ChecksumOf({text.data(), covered}).append(kManifestEnd)) {
    return absl::DataLossError("it does not match its checksum");
  }
  const auto json =
      keys == Keys::kSkip ? nlohmann::json::parse(WithoutKeys(text)) : nlohmann::json::parse(text);
  const nlohmann::json& version = json.at("version");
  if (json.at("format") != kFormatName || (version != 1 && version != kFormatVersion)) {
    return Invalid("it has format version ", version.dump(),
                   ", and this release reads only versions up to ", kFormatVersion);
  }
  Manifest manifest{.created = json.at("created"),
                    .num_workers = json.at("num_workers"),
                    .version = version,
                    .checksum = text.substr(covered, kChecksumDigits)};
  if (json.contains("base")) {
    manifest.base = {NameFrom(json["base"].at("name")), json["base"].at("xxh3")};
  }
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
  Json json = {{"format", kFormatName},
               {"version", kFormatVersion},
               {"created", created},
               {"num_workers", num_workers}};
  if (has_base()) json["base"] = {{"name", base.name}, {"xxh3", base.checksum}};
  for (const char* list : {"keys", "partitions", "workers"}) json[list] = Json::array();
  json["xxh3"] = std::string(kChecksumDigits, '0');
  for (const auto& [name, key] : keys) {
    Json& entry = json["keys"].emplace_back(
        Json{{"name", EscapedName(name)},
             {"layout", kLayoutNames[key.spec.layout()]},
             {"dtype", kKeyTypeNames[key.spec.dtype()]},
             {"shape", std::vector<uint64_t>(key.spec.shape().begin(), key.spec.shape().end())},
             {"chunk_values", key.spec.chunk_values()},
             {"rows", key.rows}});
    if (key.spec.layout() == proto::KeySpec::TABLE) {
      entry["row_dtype"] = kKeyTypeNames[key.spec.row_dtype()];
    }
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

uint64_t Manifest::Bytes() const {
  uint64_t bytes = 0;
  for (const PartFile& file : Files()) bytes += file.bytes;
  return bytes;
}

}  // namespace kvtrain::checkpoint
