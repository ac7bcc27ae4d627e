// KVStore::all_gather and last_gather for JSON values. They travel as CBOR, which is short and
// keeps every bit of a number.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/kvstore.h"

namespace kvtrain::loop {

// By rank. The entry of a worker that took no part is null.
using JsonEntries = std::vector<nlohmann::json>;

absl::StatusOr<JsonEntries> AllGatherJson(KVStore& store, std::string_view tag,
                                          const nlohmann::json& own);
absl::StatusOr<JsonEntries> LastGatherJson(KVStore& store, std::string_view tag);

}  // namespace kvtrain::loop
