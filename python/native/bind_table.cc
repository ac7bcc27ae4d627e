#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "python/native/bindings.h"
#include "python/native/bound_table.h"
#include "python/native/vectors.h"

namespace kvtrain::python {
namespace {

struct BoundScan {
  std::shared_ptr<Store> store;
  TableScan scan;
};

nb::tuple ToArrays(TableContents contents) {
  return nb::make_tuple(ToNumpy(std::move(contents.ids)), ToNumpy(std::move(contents.rows)));
}

void BindTableOptions(nb::module_& module) {
  nb::enum_<TableOptions::Init>(module, "RowInit")
      .value("zeros", TableOptions::Init::kZeros)
      .value("normal", TableOptions::Init::kNormal)
      .value("uniform", TableOptions::Init::kUniform);
  nb::enum_<DType>(module, "RowType")
      .value("fp32", DType::kFloat32)
      .value("bf16", DType::kBFloat16);
  nb::class_<TableOptions>(module, "TableOptions")
      .def(nb::init<>())
      .def_rw("dim", &TableOptions::dim)
      .def_rw("optimizer", &TableOptions::optimizer)
      .def_rw("init", &TableOptions::init)
      .def_rw("init_scale", &TableOptions::init_scale)
      .def_rw("reduction", &TableOptions::reduction)
      .def_rw("compression", &TableOptions::compression)
      .def_rw("min_count", &TableOptions::min_count)
      .def_rw("ttl_steps", &TableOptions::ttl_steps)
      .def_rw("max_rows", &TableOptions::max_rows)
      .def_rw("dtype", &TableOptions::dtype);
}

}  // namespace

void BindTables(nb::module_& module) {
  BindTableOptions(module);
  nb::class_<BoundScan>(module, "TableScan").def("next", [](BoundScan& self) {
    self.store->kv();
    return ToArrays(CallForValue([&] { return self.scan.next(); }));
  });
  nb::class_<BoundTable>(module, "Table")
      .def("__init__",
           [](BoundTable* self, const std::shared_ptr<Store>& store, const std::string& name,
              const TableOptions& options) {
             KVStore& kv = store->kv();
             new (self) BoundTable{store, CallForValue([&] { return kv.table(name, options); })};
           })
      .def("pull",
           [](BoundTable& self, const Ids& ids, const Array& out, bool create, bool exact) {
             Table& table = self.get();
             return std::make_unique<Pending>(self.store, out, [&](Tensor tensor) {
               return table.pull_async(SpanOf(ids), tensor, create, {.exact = exact});
             });
           })
      .def("assign",
           [](BoundTable& self, const Ids& ids, Array& rows) {
             Call([&, &table = self.get()] { return table.assign(SpanOf(ids), rows.Input()); });
           })
      .def("replace",
           [](BoundTable& self, const Ids& ids, Array& rows) {
             Call([&, &table = self.get()] { return table.replace(SpanOf(ids), rows.Input()); });
           })
      .def("erase",
           [](BoundTable& self, const Ids& ids) {
             Call([&, &table = self.get()] { return table.erase(SpanOf(ids)); });
           })
      .def("contains",
           [](BoundTable& self, const Ids& ids) {
             const std::vector<bool> stored =
                 CallForValue([&, &table = self.get()] { return table.contains(SpanOf(ids)); });
             return ToNumpy(std::vector<uint8_t>(stored.begin(), stored.end()));
           })
      .def("scan",
           [](BoundTable& self, size_t batch_size) {
             return BoundScan{self.store, CallForValue([&, &table = self.get()] {
                                return table.scan(batch_size);
                              })};
           })
      .def("size",
           [](BoundTable& self) {
             return CallForValue([&table = self.get()] { return table.size(); });
           })
      .def("contents", [](BoundTable& self) {
        return ToArrays(CallForValue([&table = self.get()] { return table.contents(); }));
      });
}

}  // namespace kvtrain::python
