#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "python/native/bound_table.h"
#include "python/native/interpreter.h"
#include "worker/loop/trainable.h"

namespace kvtrain::python {

// Passes the training loop's calls on to a kvtrain.torch.training.trainable.TorchTrainable.
// The loop runs without the GIL, and each call takes it. An exception becomes the call's error.
class PythonTrainable final : public loop::Trainable {
 public:
  explicit PythonTrainable(nb::object object);

  // Raises the loop's error, as the original exception if it came from one. Needs the GIL.
  [[noreturn]] void RaiseLoopError(const absl::Status& status) const;

  absl::Status OnSync(const loop::SyncEvent& event) override;
  absl::StatusOr<uint64_t> ReadBatch(const loop::BatchId& id) override;
  absl::StatusOr<double> Step(const loop::RunProgress& before,
                              const loop::RunProgress& after) override;
  absl::StatusOr<std::optional<loop::EpochFigures>> EndEpoch(
      const Position& position, const loop::ValidationPart& part) override;
  absl::Status Save(const loop::RunFolder& folder, const loop::RunRecord& record,
                    bool in_background) override;
  absl::StatusOr<loop::RunRecord> ReadRecord(const std::filesystem::path& checkpoints) override;
  absl::StatusOr<std::optional<loop::RunRecord>> Load(const std::filesystem::path& path,
                                                      loop::LoadPurpose purpose) override;
  absl::Status Export(ModelWriter& model) override;
  absl::StatusOr<int> CaughtSignal() override;
  void Warn(const std::string& warning) override { LogWarning(warning); }

 private:
  // A name, a type, a shape and the bytes.
  using ExportedTensor = std::tuple<std::string, std::string, std::vector<uint64_t>,
                                    nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>>;

  template <typename Result, typename... Arguments>
  absl::StatusOr<Result> CallMethod(const char* name, const Arguments&... arguments);
  absl::Status ToStatus(const nb::python_error& error);

  const nb::object object_;
  const nb::object cluster_error_;
  const nb::object save_aborted_error_;
  std::tuple<std::vector<ExportedTensor>, std::vector<BoundTable>> exported_;

  // The latest exception, and if Python raised it, its type and message.
  std::exception_ptr exception_;
  nb::object exception_type_;
  std::string exception_message_;
};

}  // namespace kvtrain::python
