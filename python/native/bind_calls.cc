// Calls on many keys or arrays at once, which cost one release of the GIL and, on a GPU, one
// launch.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/client/tensor_access.h"
#include "python/native/bindings.h"
#include "python/native/caller_streams.h"
#include "python/native/store.h"

namespace kvtrain::python {
namespace {

// Calls are grouped up to this many bytes of the host's gradients, so that small keys share a
// message, and the first large one leaves while the next is encoded.
constexpr size_t kGroupedBytes = 1 << 20;

// In a step, the host's gradients share about this much memory, and later keys wait for the replies
// to earlier ones. A larger key keeps its own, which the system would otherwise take back each
// time.
constexpr size_t kWindowBytes = 32 << 20;

enum class Action : uint8_t {
  kPush,
  kPull,
  kPullExact,
  kPushPull,
  kStage,
  kPushStaged,
  kPushPullStaged,
  kMeasureStaged
};

// The fields of kvtrain.calls.Call: action, key, gradient, out, priority, weight and scale.
using KeyCall = std::tuple<Action, std::string, std::optional<Array>, std::optional<Array>, int,
                           std::optional<double>, double>;

// Starts a call that has no output.
absl::Status Send(KVStore& kv, const KeyCall& call, const std::optional<ConstTensor>& gradient) {
  const auto& [action, key, given, out, priority, weight, scale] = call;
  if (action == Action::kPush) return kv.push(key, gradient, {priority, weight});
  if (action == Action::kPushStaged) return kv.push_staged(key, {priority, weight}, scale);
  if (action == Action::kStage && gradient) return kv.stage(key, *gradient, priority);
  return Invalid("a call on key ", Quoted(key), " lacks an array");
}

Future Exchange(KVStore& kv, const KeyCall& call, const std::optional<ConstTensor>& gradient,
                Tensor out, uint64_t* checksum, bool frees_buffer) {
  const auto& [action, key, given, target, priority, weight, scale] = call;
  const PushOptions options{priority, weight, checksum, frees_buffer};
  if (action == Action::kPushPull) return kv.pushpull_async(key, gradient, out, options);
  if (action == Action::kPushPullStaged) return kv.pushpull_staged(key, out, options, scale);
  if (action == Action::kMeasureStaged) {
    return kv.measure_staged(key, *static_cast<double*>(out.data), options, scale);
  }
  return kv.pull_async(key, out, {priority, action == Action::kPullExact});
}

absl::Status StartAll(KVStore& kv, std::vector<KeyCall>& calls, Transfer& transfer, bool is_step) {
  // By future, the bytes that it takes of the window.
  std::vector<size_t> shares;
  size_t in_window = 0;
  size_t answered = 0;
  for (auto call = calls.begin(); call != calls.end();) {
    for (; in_window > kWindowBytes; in_window -= shares[answered++]) {
      // The future keeps its error for the caller's wait.
      transfer.futures[answered].wait_for_reply().IgnoreError();
    }
    const CallGroup group = kv.group_calls();
    for (size_t bytes = 0; call != calls.end() && bytes < kGroupedBytes; ++call) {
      std::optional<ConstTensor> gradient;
      size_t size = 0;
      if (std::optional<Array>& array = std::get<2>(*call)) {
        gradient = array->UnorderedInput();
        if (array->device() == nullptr) size = gradient->size * SizeOf(gradient->dtype);
      }
      bytes += size;
      if (!std::get<3>(*call)) {
        KVTRAIN_TRY(Send(kv, *call, gradient));
        continue;
      }
      const size_t i = transfer.futures.size();
      in_window += shares.emplace_back(is_step && size <= kWindowBytes ? size : 0);
      uint64_t* checksum = transfer.checksums.empty() ? nullptr : &transfer.checksums[i];
      transfer.futures.push_back(
          Exchange(kv, *call, gradient, transfer.outs[i].Output(), checksum, shares[i] > 0));
      KVTRAIN_TRY(transfer.futures.back().refusal());
    }
  }
  return absl::OkStatus();
}

// With `is_step`, all workers make these calls in one order, so that it may wait for the first
// before it starts the last, and the checksums of the outputs are taken.
std::unique_ptr<Pending> Submit(const std::shared_ptr<Store>& store, std::vector<KeyCall> calls,
                                bool blocks, bool is_step) {
  KVStore& kv = store->kv();
  auto pending = std::make_unique<Pending>(store);
  Transfer& transfer = pending->transfer();
  CallerStreams inputs;
  CallerStreams all;
  for (const auto& [action, key, gradient, out, priority, weight, scale] : calls) {
    if (gradient) {
      inputs.Add(*gradient);
      all.Add(*gradient);
    }
    if (out) all.Add(transfer.outs.emplace_back(*out));
  }
  if (is_step) transfer.checksums.resize(transfer.outs.size());
  Call([&] {
    all.Enter();
    absl::Status status = StartAll(kv, calls, transfer, is_step);
    status.Update(inputs.Leave(blocks));
    return status;
  });
  return pending;
}

// The checksums of contiguous arrays, as they are at this point of the caller's streams.
class Checksums {
 public:
  explicit Checksums(std::vector<Array> arrays) : values_(arrays.size()) {
    CallerStreams streams;
    for (const Array& array : arrays) streams.Add(array);
    Call([&] {
      streams.Enter();
      for (Array& array : arrays) {
        const StridedValues values = ValuesOf(array.UnorderedInput());
        readbacks_.emplace_back(array.device(), DeviceOrHost(array.device()).Checksum(values));
      }
      return streams.Leave(/*blocks=*/false);
    });
  }

  // One thread may call it at a time.
  const std::vector<uint64_t>& Wait() {
    Call([&] {
      for (size_t i = 0; i < readbacks_.size(); ++i) {
        readbacks_[i].second->Finish(&values_[i]);
        KVTRAIN_TRY(CheckDevice(readbacks_[i].first));
      }
      readbacks_.clear();
      return absl::OkStatus();
    });
    return values_;
  }

 private:
  std::vector<std::pair<Device*, std::shared_ptr<Readback>>> readbacks_;
  std::vector<uint64_t> values_;
};

}  // namespace

void BindCalls(nb::module_& module) {
  nb::enum_<Action>(module, "Action")
      .value("push", Action::kPush)
      .value("pull", Action::kPull)
      .value("pull_exact", Action::kPullExact)
      .value("pushpull", Action::kPushPull)
      .value("stage", Action::kStage)
      .value("push_staged", Action::kPushStaged)
      .value("pushpull_staged", Action::kPushPullStaged)
      .value("measure_staged", Action::kMeasureStaged);
  module.def("submit", Submit, nb::arg(), nb::arg(), nb::arg("blocks") = true,
             nb::arg("is_step") = false);
  nb::class_<Checksums>(module, "Checksums")
      .def(nb::init<std::vector<Array>>())
      .def("wait", &Checksums::Wait);
}

}  // namespace kvtrain::python
