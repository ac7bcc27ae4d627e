#include "worker/models/shared_parameters.h"

#include "kvstore/base/status.h"
#include "kvstore/client/tensor_access.h"
#include "worker/models/local_steps.h"

namespace kvtrain {

NamedTensor Exported(const Parameter& parameter) {
  std::vector<float> values(parameter.values.size());
  parameter.values.Download(values.size(), values.data());
  return {parameter.name, parameter.shape, std::move(values)};
}

SharedParameters::SharedParameters(const ModelContext& context,
                                   const std::vector<std::vector<const Parameter*>>& copies)
    : store_(context.store),
      group_(context.computes),
      local_steps_(context.local_steps),
      keys_(copies.front().size()) {
  for (size_t i = 0; i < keys_.size(); ++i) {
    keys_[i].first = copies.front()[i];
    for (const std::vector<const Parameter*>& copy : copies) {
      keys_[i].values.push_back(copy[i]->values.data());
      keys_[i].gradients.push_back(copy[i]->gradient.data());
    }
  }
}

absl::Status SharedParameters::Declare() {
  KVTRAIN_TRY(CheckDevices(group_));
  for (Key& key : keys_) {
    KVTRAIN_TRY(store_.init(key.first->name, AsConst(ForStore(key.first->values)),
                            {.shape = key.first->shape}));
    if (local_steps_ != nullptr) {
      KVTRAIN_ASSIGN(key.local_index, local_steps_->Add(*key.first));
    }
  }
  return absl::OkStatus();
}

void SharedParameters::AppendKeys(KVStore::Keys& keys) const {
  for (const Key& key : keys_) keys.push_back(key.first->name);
}

absl::Status SharedParameters::Exchange(const PushOptions& options) {
  for (Key& key : keys_) group_.Reduce(key.gradients.data(), key.first->gradient.size());
  // Gradients from a device that has failed must not reach the servers.
  KVTRAIN_TRY(CheckDevices(group_));
  if (local_steps_ != nullptr) {
    for (Key& key : keys_) {
      KVTRAIN_TRY(local_steps_->Step(key.local_index, group_[0].store_device(), key.gradients[0],
                                     options.weight.value_or(1)));
      UploadLocalValues(key);
    }
    return absl::OkStatus();
  }
  const CallGroup calls = store_.group_calls();
  for (Key& key : keys_) {
    key.arrival = store_.pushpull_async(key.first->name, AsConst(ForStore(key.first->gradient)),
                                        ForStore(key.first->values), options);
  }
  return absl::OkStatus();
}

void SharedParameters::Pull(bool exact) {
  // A broadcast may still be reading the values.
  group_[0].device().MakeWait(group_[0].store_device().StreamHandle());
  for (Key& key : keys_) {
    if (local_steps_ != nullptr && !exact) {
      UploadLocalValues(key);
    } else {
      key.arrival =
          store_.pull_async(key.first->name, ForStore(key.first->values), {.exact = exact});
    }
  }
}

void SharedParameters::UploadLocalValues(Key& key) {
  group_[0].store_device().Upload(local_steps_->values(key.local_index),
                                  key.first->values.size() * sizeof(float), key.values[0]);
  key.arrival = Future();
}

absl::Status SharedParameters::Await() {
  if (keys_.empty() || !keys_.front().arrival) return absl::OkStatus();
  absl::Status status;
  for (Key& key : keys_) {
    if (key.arrival) status.Update(key.arrival->wait_for_reply());
    key.arrival.reset();
  }
  group_[0].store_device().Flush();
  group_[0].device().WaitFor(group_[0].store_device().StreamHandle());
  KVTRAIN_TRY(status);
  for (Key& key : keys_) group_.Broadcast(key.values.data(), key.first->values.size());
  return CheckDevices(group_);
}

Tensor SharedParameters::ForStore(const DeviceArray<float>& array) const {
  return {array.data(), array.size(), &group_[0].store_device()};
}

}  // namespace kvtrain
