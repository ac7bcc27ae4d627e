#include "worker/models/model.h"

#include "kvstore/base/status.h"
#include "kvstore/client/tensor_access.h"

namespace kvtrain {

absl::Status CheckDevices(const ComputeGroup& computes) {
  for (size_t i = 0; i < computes.size(); ++i) {
    KVTRAIN_TRY(CheckDevice(&computes[i].device()));
    KVTRAIN_TRY(CheckDevice(&computes[i].store_device()));
  }
  return absl::OkStatus();
}

absl::Status SumOverWorkers(KVStore& store, const std::string& key, std::span<double> values) {
  KVTRAIN_TRY(store.init(key, values, {.reduction = true}));
  return store.pushpull(key, values, values);
}

}  // namespace kvtrain
