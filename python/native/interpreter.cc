#include "python/native/interpreter.h"

#include <unistd.h>

#include <stdexcept>

#include "absl/cleanup/cleanup.h"
#include "kvstore/checkpoint/checkpoint_group.h"

namespace kvtrain::python {
namespace {

// Set while this thread is inside WithoutGil.
thread_local PyThreadState* released = nullptr;
thread_local bool in_signal_handler = false;

// Before 3.14, Python unwinds a daemon thread that asks for the GIL during shutdown, which through
// C++ frames aborts the process. So the thread sleeps until the process ends, as in later versions.
void TakeGil() {
  try {
    PyEval_RestoreThread(std::exchange(released, nullptr));
  } catch (...) {
    for (;;) pause();
  }
}

nb::object ExceptionFor(const absl::Status& status) {
  const auto own = [](const char* name) {
    return nb::module_::import_("kvtrain.errors").attr(name);
  };
  if (checkpoint::LeftStoreUsable(status) && !absl::IsInvalidArgument(status)) {
    return own(absl::IsUnavailable(status) ? "SaveAbortedError" : "CheckpointError");
  }
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return nb::borrow(PyExc_ValueError);
    case absl::StatusCode::kNotFound:
      return nb::borrow(PyExc_KeyError);
    case absl::StatusCode::kFailedPrecondition:
      return own("ClosedError");
    case absl::StatusCode::kResourceExhausted:
      return own("ServerMemoryError");
    case absl::StatusCode::kDeadlineExceeded:
      return own("StalledError");
    default:
      return own("JobError");
  }
}

nb::object Text(absl::string_view bytes) {
  return nb::steal(
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace"));
}

}  // namespace

void WithoutGil(absl::FunctionRef<void()> work) {
  // A warning or a freed array runs Python code within an outer call, and that code may come here.
  PyThreadState* const outer = std::exchange(released, PyEval_SaveThread());
  const absl::Cleanup take_back = [outer] {
    TakeGil();
    released = outer;
  };
  work();
}

void WithGil(absl::FunctionRef<void()> work) {
  TakeGil();
  try {
    work();
  } catch (...) {  // Python is unwinding a daemon thread, as in TakeGil.
    for (;;) pause();
  }
  released = PyEval_SaveThread();
}

void Call(absl::FunctionRef<absl::Status()> call) {
  // The wait that the handler interrupted may hold the store's lock.
  if (in_signal_handler) {
    throw std::runtime_error(
        "a signal handler cannot use kvtrain during a wait; set a flag instead");
  }
  absl::Status status;
  WithoutGil([&] { status = call(); });
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (!status.ok()) Raise(status);
}

void Raise(const absl::Status& status) {
  PyErr_SetObject(ExceptionFor(status).ptr(), Text(status.message()).ptr());
  throw nb::python_error();
}

absl::Status RunSignalHandlers() {
  if (released == nullptr) return absl::OkStatus();
  TakeGil();
  in_signal_handler = true;
  // The exception stays set, for Call to raise.
  const bool raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  in_signal_handler = false;
  released = PyEval_SaveThread();
  return raised ? absl::CancelledError("it was interrupted") : absl::OkStatus();
}

void LogWarning(const std::string& warning) {
  const nb::gil_scoped_acquire gil;
  try {
    nb::module_::import_("logging").attr("getLogger")("kvtrain").attr("warning")(
        "kvtrain: warning: %s", Text(warning));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("a warning from kvtrain");
  }
}

}  // namespace kvtrain::python
