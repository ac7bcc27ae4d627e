#include "python/native/python_trainable.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <span>
#include <utility>

#include "absl/strings/cord.h"
#include "kvstore/base/status.h"
#include "worker/loop/leader_report.h"

namespace kvtrain::python {
namespace {

constexpr const char* kExceptionMark = "kvtrain/exception";

// Returns str(exception), or nothing if even that fails.
std::string MessageOf(nb::handle exception) {
  const nb::object text = nb::steal(PyObject_Str(exception.ptr()));
  const nb::object bytes = nb::steal(
      text.is_valid() ? PyUnicode_AsEncodedString(text.ptr(), "utf-8", "replace") : nullptr);
  PyErr_Clear();
  return bytes.is_valid() ? PyBytes_AsString(bytes.ptr()) : "";
}

[[noreturn]] void RaiseAs(PyObject* type, const absl::Status& status) {
  PyErr_Format(type, "%s", std::string(status.message()).c_str());
  throw nb::python_error();
}

absl::StatusOr<loop::RunRecord> ParseRecord(const std::string& text) {
  return loop::RunRecord::FromJson(
      nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false));
}

}  // namespace

PythonTrainable::PythonTrainable(nb::object object)
    : object_(std::move(object)),
      cluster_error_(nb::module_::import_("kvtrain.errors").attr("Error")),
      save_aborted_error_(nb::module_::import_("kvtrain.errors").attr("SaveAbortedError")) {}

template <typename Result, typename... Arguments>
absl::StatusOr<Result> PythonTrainable::CallMethod(const char* name,
                                                   const Arguments&... arguments) {
  absl::StatusOr<Result> result;
  WithGil([&] {
    absl::Status failure;
    try {
      // The arguments are copied, since a traceback may keep them beyond the call.
      result = nb::cast<Result>(object_.attr(name)(nb::cast(arguments, nb::rv_policy::copy)...));
      return;
    } catch (const nb::python_error& error) {
      exception_ = std::current_exception();
      failure = ToStatus(error);
    } catch (const std::exception& error) {
      exception_ = std::current_exception();
      failure = absl::CancelledError(error.what());
    }
    failure.SetPayload(kExceptionMark, absl::Cord());
    result = failure;
  });
  return result;
}

// The code tells the loop what it may do about the exception: see loop::Trainable.
absl::Status PythonTrainable::ToStatus(const nb::python_error& error) {
  exception_type_ = nb::borrow(error.type());
  exception_message_ = MessageOf(error.value());
  if (error.matches(save_aborted_error_)) return absl::UnavailableError(exception_message_);
  if (error.matches(PyExc_ValueError)) return absl::InvalidArgumentError(exception_message_);
  if (error.matches(cluster_error_) || error.matches(PyExc_OSError) ||
      error.matches(PyExc_MemoryError)) {
    return absl::InternalError(exception_message_);
  }
  return absl::CancelledError(exception_message_);
}

void PythonTrainable::RaiseLoopError(const absl::Status& status) const {
  if (loop::IsWriteError(status)) RaiseAs(PyExc_OSError, status);
  if (!status.GetPayload(kExceptionMark)) Raise(status);
  if (absl::IsCancelled(status) || status.message() == exception_message_)
    std::rethrow_exception(exception_);
  // The loop has added to the message.
  RaiseAs(exception_type_.ptr(), status);
}

absl::Status PythonTrainable::OnSync(const loop::SyncEvent& event) {
  return CallMethod<std::optional<bool>>("on_sync", event.plan.phase, event.progress, event.folder,
                                         event.folder.BestToLoad(event.plan.position.history))
      .status();
}

absl::StatusOr<uint64_t> PythonTrainable::ReadBatch(const loop::BatchId& id) {
  const auto [shards, batch_size, first_example] = id.division;
  return CallMethod<uint64_t>("read_batch", id.epoch,
                              std::tuple(id.shard, shards, batch_size, first_example), id.index);
}

absl::StatusOr<double> PythonTrainable::Step(const loop::RunProgress& before,
                                             const loop::RunProgress& after) {
  return CallMethod<double>("step", before, after);
}

absl::StatusOr<std::optional<loop::EpochFigures>> PythonTrainable::EndEpoch(
    const Position& position, const loop::ValidationPart& part) {
  using Figures = std::tuple<double, std::optional<Evaluation>>;
  KVTRAIN_ASSIGN(const auto figures,
                 CallMethod<std::optional<Figures>>("end_epoch", position.epoch + 1, position.step,
                                                    position.MeanLoss(), part.index, part.count));
  if (!figures) return std::nullopt;
  return loop::EpochFigures{std::get<0>(*figures), std::get<1>(*figures)};
}

absl::Status PythonTrainable::Save(const loop::RunFolder& folder, const loop::RunRecord& record,
                                   bool in_background) {
  return CallMethod<std::optional<bool>>("save", folder, record.ToJson().dump(), in_background)
      .status();
}

absl::StatusOr<loop::RunRecord> PythonTrainable::ReadRecord(
    const std::filesystem::path& checkpoints) {
  KVTRAIN_ASSIGN(const std::string text, CallMethod<std::string>("read_record", checkpoints));
  return ParseRecord(text);
}

absl::StatusOr<std::optional<loop::RunRecord>> PythonTrainable::Load(
    const std::filesystem::path& path, loop::LoadPurpose purpose) {
  const char* method = purpose == loop::LoadPurpose::kResume ? "resume"
                       : purpose == loop::LoadPurpose::kInit ? "init_from"
                                                             : "load_best";
  KVTRAIN_ASSIGN(const auto text, CallMethod<std::optional<std::string>>(method, path));
  if (!text) return std::nullopt;
  return ParseRecord(*text);
}

absl::Status PythonTrainable::Export(ModelWriter& model) {
  KVTRAIN_ASSIGN(exported_, CallMethod<decltype(exported_)>("export"));
  const auto& [tensors, tables] = exported_;
  for (const auto& [name, dtype, shape, bytes] : tensors) {
    KVTRAIN_TRY(model.AddTensor(
        {name, dtype, shape, std::as_bytes(std::span(bytes.data(), bytes.size()))}));
  }
  for (const BoundTable& bound : tables) KVTRAIN_TRY(model.AddTable(bound.table));
  return absl::OkStatus();
}

absl::StatusOr<int> PythonTrainable::CaughtSignal() { return CallMethod<int>("caught_signal"); }

}  // namespace kvtrain::python
