#include "python/native/caller_streams.h"

#include <algorithm>

#include "kvstore/client/tensor_access.h"

namespace kvtrain::python {

void CallerStreams::Add(const Array& array) {
  const Use use{array.device(), array.stream()};
  if (use.device != nullptr && std::ranges::count(uses_, use) == 0) uses_.push_back(use);
}

void CallerStreams::Enter() const {
  for (const auto& [device, stream] : uses_) {
    if (stream) device->WaitFor(*stream);
  }
}

absl::Status CallerStreams::Leave(bool blocks) const {
  absl::Status status;
  for (const auto& [device, stream] : uses_) {
    if (stream && !blocks) {
      device->MakeWait(*stream);
    } else {
      device->Synchronize();
    }
    status.Update(CheckDevice(device));
  }
  return status;
}

}  // namespace kvtrain::python
