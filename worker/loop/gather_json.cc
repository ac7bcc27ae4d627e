#include "worker/loop/gather_json.h"

#include <optional>
#include <string>

#include "kvstore/base/status.h"

namespace kvtrain::loop {
namespace {

absl::StatusOr<JsonEntries> DecodeEntries(const absl::StatusOr<KVStore::Gathered>& gathered) try {
  KVTRAIN_TRY(gathered.status());
  JsonEntries entries;
  entries.reserve(gathered->size());
  for (const std::optional<std::string>& bytes : *gathered)
    entries.push_back(bytes ? nlohmann::json::from_cbor(*bytes) : nlohmann::json());
  return entries;
} catch (const nlohmann::json::exception& error) {
  return absl::InternalError(absl::StrCat("a worker sent a malformed message: ", error.what()));
}

}  // namespace

absl::StatusOr<JsonEntries> AllGatherJson(KVStore& store, std::string_view tag,
                                          const nlohmann::json& own) {
  std::string bytes;
  nlohmann::json::to_cbor(own, bytes);
  return DecodeEntries(store.all_gather(tag, bytes));
}

absl::StatusOr<JsonEntries> LastGatherJson(KVStore& store, std::string_view tag) {
  return DecodeEntries(store.last_gather(tag));
}

}  // namespace kvtrain::loop
