#include "python/native/bind_key_state.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "kvstore/wire/key_layout.h"
#include "python/native/vectors.h"

namespace kvtrain::python {
namespace {

nb::tuple GetOptimizerState(const Store& store, const std::string& key) {
  OptimizerState state = CallForValue([&, &kv = store.kv()] { return kv.optimizer_state(key); });
  const auto* bytes = reinterpret_cast<const uint8_t*>(state.values.data());
  return nb::make_tuple(state.optimizer ? NameOf(*state.optimizer) : "", state.steps, state.width,
                        ToNumpy(std::move(state.ids)),
                        ToNumpy(std::vector(bytes, bytes + state.values.size())));
}

void SetOptimizerState(const Store& store, const std::string& key,
                       const std::optional<optim::Optimizer>& optimizer, uint64_t steps,
                       size_t width, const Ids& ids, const Vector<uint8_t>& values) {
  Call([&, &kv = store.kv()] {
    const auto bytes = std::as_bytes(SpanOf(values));
    return kv.set_optimizer_state(
        key, {optimizer, steps, width, CopyToVector(ids), {bytes.begin(), bytes.end()}});
  });
}

nb::ndarray<nb::numpy, float> FirstRows(const std::string& name, size_t dim,
                                        TableOptions::Init init, float init_scale, uint64_t seed,
                                        const Ids& ids) {
  proto::KeySpec spec;
  spec.set_layout(proto::KeySpec::TABLE);
  spec.add_shape(dim);
  spec.set_row_init(static_cast<proto::KeySpec::RowInit>(init));
  spec.set_init_scale(init_scale);
  spec.set_seed(seed);
  const KeyLayout layout = CallForValue([&] { return KeyLayout::Create(name, spec, 1); });
  std::vector<float> rows(ids.size() * dim);
  for (size_t i = 0; i < ids.size(); ++i) {
    layout.FirstRow(ids(i), reinterpret_cast<std::byte*>(&rows[i * dim]));
  }
  return ToNumpy(std::move(rows));
}

}  // namespace

void BindKeyState(nb::module_& module, nb::class_<Store>& store) {
  module.def("first_rows", FirstRows);
  store.def("optimizer_state", GetOptimizerState)
      .def("set_optimizer_state", SetOptimizerState, nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg())
      .def("assign",
           [](const Store& self, const std::string& key, Array& value) {
             Call([&, &kv = self.kv()] { return kv.assign(key, value.Input()); });
           })
      .def("assign_rows",
           [](const Store& self, const std::string& key, const Ids& ids, Array& rows) {
             Call([&, &kv = self.kv()] {
               return kv.assign(key, RowSparse{SpanOf(ids), rows.Input()});
             });
           })
      .def("changed_rows",
           [](const Store& self, const std::string& key) {
             return ToNumpy(CallForValue([&, &kv = self.kv()] { return kv.changed_rows(key); }));
           })
      .def("residuals",
           [](const Store& self, const std::string& key) {
             Residuals found = CallForValue([&, &kv = self.kv()] { return kv.residuals(key); });
             return nb::make_tuple(ToNumpy(std::move(found.worker)),
                                   ToNumpy(std::move(found.server)));
           })
      .def("set_residuals", [](const Store& self, const std::string& key,
                               const Vector<float>& worker, const Vector<float>& server) {
        Call([&, &kv = self.kv()] {
          return kv.set_residuals(key, {CopyToVector(worker), CopyToVector(server)});
        });
      });
}

}  // namespace kvtrain::python
