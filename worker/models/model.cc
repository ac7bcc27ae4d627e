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

}  // namespace kvtrain
