// The module behind kvtrain.Predictor. It is apart from _core because it links OpenBLAS and oneDNN,
// which a process that only trains should not load beside PyTorch's.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "kernels/cpu/onednn/primitives.h"
#include "python/native/vectors.h"
#include "worker/predictor.h"

namespace kvtrain::python {
namespace {

// Scoring sets the calling thread's number of OpenMP threads, which PyTorch follows too.
template <typename Function>
auto CallKeepingThreads(Function call) {
  const absl::Cleanup restore = [threads = cpu::ThreadsInUse()] { cpu::UseThreads(threads); };
  return CallForValue(call);
}

template <typename Example>
auto Predict(const Predictor& predictor, std::span<const Example> examples) {
  return ToNumpy(CallKeepingThreads([&] { return predictor.predict(examples); }));
}

// A text stays in its Python object.
Predictor::Cell CellOf(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (int64_t whole = 0; nb::try_cast(value, whole, /*convert=*/false)) return whole;
  return nb::cast<std::string_view>(value);
}

auto PredictColumns(const Predictor& predictor, const std::vector<nb::list>& columns) {
  std::vector<Predictor::Cell> cells(columns.size() * columns.at(0).size());
  for (size_t column = 0; column < columns.size(); ++column) {
    size_t row = 0;
    for (const nb::handle value : columns[column])
      cells.at(row++ * columns.size() + column) = CellOf(value);
  }
  return Predict<Predictor::Cell>(predictor, cells);
}

void BindPredictor(nb::module_& module) {
  nb::class_<Predictor>(module, "Predictor")
      .def("__init__",
           [](Predictor* self, const std::string& path) {
             new (self) Predictor(CallKeepingThreads([&] { return Predictor::open(path); }));
           })
      .def("version", &Predictor::version)
      .def("classes", &Predictor::classes)
      .def("columns", &Predictor::columns)
      .def("find_column", &Predictor::find_column)
      .def("tables", &Predictor::tables)
      .def("predict_columns", PredictColumns)
      .def("predict_features",
           [](const Predictor& self, const std::vector<Predictor::Features>& examples) {
             return Predict<Predictor::Features>(self, examples);
           })
      .def("predict_images",
           [](const Predictor& self, const Vector<uint8_t>& pixels) {
             return Predict(self, SpanOf(pixels));
           })
      .def("lookup", [](const Predictor& self, const std::string& table, const Ids& ids) {
        return ToNumpy(CallForValue([&] { return self.lookup(table, SpanOf(ids)); }));
      });
}

}  // namespace
}  // namespace kvtrain::python

NB_MODULE(_predict, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's macro.
  nanobind::set_leak_warnings(false);
  kvtrain::python::BindPredictor(module);
}
