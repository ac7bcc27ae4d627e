// Collections of tables, their lookups, and the pooling of their rows.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <tuple>

#include "kernels/cpu/pooling.h"
#include "kvstore/base/status.h"
#include "kvstore/collection.h"
#include "python/native/bindings.h"
#include "python/native/store.h"
#include "python/native/vectors.h"

namespace kvtrain::python {
namespace {

// Each feature's table and ids. The ids are signed only because torch's are.
using GivenFeatures = std::vector<std::pair<size_t, Vector<int64_t>>>;
using Padding = std::optional<uint64_t>;
using Matrix = nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using StridedMatrix = nb::ndarray<const float, nb::ndim<2>, nb::device::cpu>;

struct BoundCollection {
  Collection& get() {
    store->kv();
    return collection;
  }

  std::shared_ptr<Store> store;
  Collection collection;
};

struct BoundLookup {
  BoundLookup(std::shared_ptr<Store> owner, std::shared_ptr<Lookup> planned)
      : store(std::move(owner)), lookup(std::move(planned)) {}
  BoundLookup(const BoundLookup&) = delete;
  BoundLookup& operator=(const BoundLookup&) = delete;
  // A forked child must not free frames, which lie in memory that it shares with its parent.
  ~BoundLookup() {
    if (store->forked()) std::ignore = new (std::nothrow) std::shared_ptr(std::move(lookup));
  }

  const std::shared_ptr<Store> store;
  std::shared_ptr<Lookup> lookup;
};

std::vector<FeatureIds> ToFeatures(const GivenFeatures& given, Padding padding) {
  std::vector<FeatureIds> features;
  features.reserve(given.size());
  for (const auto& [table, ids] : given) {
    features.push_back(
        {table, {reinterpret_cast<const uint64_t*>(ids.data()), ids.size()}, padding});
  }
  return features;
}

// The array keeps the lookup alive, and so from being reused.
template <typename T>
nb::ndarray<nb::numpy, T> ViewOf(const T* values, size_t count, const BoundLookup& owner) {
  return {const_cast<T*>(values), {count}, nb::find(owner)};
}

void BindLookup(nb::module_& module) {
  nb::class_<BoundLookup>(module, "Lookup")
      .def("counts",
           [](const BoundLookup& self) {
             std::vector<size_t> counts(self.lookup->table_count());
             for (size_t i = 0; i < counts.size(); ++i) counts[i] = self.lookup->ids(i).size();
             return counts;
           })
      .def("ids",
           [](const BoundLookup& self, size_t table) {
             if (table >= self.lookup->table_count()) throw nb::index_error();
             const std::span<const uint64_t> ids = self.lookup->ids(table);
             return ViewOf(reinterpret_cast<const int64_t*>(ids.data()), ids.size(), self);
           })
      .def("places",
           [](const BoundLookup& self) {
             return ViewOf(self.lookup->places().data(), self.lookup->places().size(), self);
           })
      .def("rows",
           [](const BoundLookup& self) {
             return ViewOf(self.lookup->rows().data(), self.lookup->rows().size(), self);
           })
      .def(
          "is_of",
          [](const BoundLookup& self, const GivenFeatures& features, Padding padding) {
            return self.lookup->is_of(ToFeatures(features, padding));
          },
          nb::arg("features"), nb::arg("padding").none());
}

void BindCollectionCalls(nb::module_& module) {
  nb::class_<BoundCollection>(module, "Collection")
      .def("__init__",
           [](BoundCollection* self, const std::shared_ptr<Store>& store,
              const std::vector<std::string>& tables) {
             KVStore& kv = store->kv();
             new (self) BoundCollection{store, CallForValue([&] { return kv.collection(tables); })};
           })
      .def(
          "plan",
          [](BoundCollection& self, const GivenFeatures& given, Padding padding) {
            const std::vector<FeatureIds> features = ToFeatures(given, padding);
            return std::make_unique<BoundLookup>(
                self.store,
                CallForValue([&, &tables = self.get()] { return tables.plan(features); }));
          },
          nb::arg("features"), nb::arg("padding").none())
      .def("prefetch",
           [](BoundCollection& self, const BoundLookup& planned, bool create, bool exact) {
             Call([&, &tables = self.get()] {
               return tables.prefetch(planned.lookup, {create, exact});
             });
           })
      .def("pull",
           [](BoundCollection& self, const BoundLookup& planned, bool create, bool exact) {
             Call([&, &tables = self.get()] {
               return tables.pull(planned.lookup, {create, exact});
             });
           })
      .def("push",
           [](BoundCollection& self, const BoundLookup& planned, const Vector<float>& gradient,
              double weight) {
             Call([&, &tables = self.get()] {
               return tables.push(*planned.lookup, SpanOf(gradient), {.weight = weight});
             });
           })
      .def("push_nothing",
           [](BoundCollection& self, double weight) {
             Call([&, &tables = self.get()] {
               return tables.push(std::nullopt, {.weight = weight});
             });
           })
      .def("stage",
           [](BoundCollection& self, const BoundLookup& planned, const Vector<float>& gradient) {
             Call([&, &tables = self.get()] {
               return tables.stage(*planned.lookup, SpanOf(gradient));
             });
           })
      .def("push_staged",
           [](BoundCollection& self, double weight, double scale) {
             Call([&, &tables = self.get()] {
               return tables.push_staged({.weight = weight}, scale);
             });
           })
      .def("measure_staged",
           [](BoundCollection& self, const Array& out, double weight, double scale) {
             Collection& tables = self.get();
             return std::make_unique<Pending>(self.store, out, [&](Tensor square) {
               return tables.measure_staged(*static_cast<double*>(square.data), {.weight = weight},
                                            scale);
             });
           });
}

// One feature's bags, which keeps its arrays alive.
class BoundBags {
 public:
  BoundBags(Vector<int32_t> places, size_t count, std::optional<Vector<int64_t>> offsets,
            std::optional<Vector<float>> weights, bool mean)
      : places_(std::move(places)),
        offsets_(std::move(offsets)),
        weights_(std::move(weights)),
        bags_{.places = SpanOf(places_), .count = count, .mean = mean} {
    if (weights_) bags_.weights = SpanOf(*weights_);
    if (!offsets_ || count == 0) return;
    bags_.offsets = SpanOf(*offsets_);
    if (bags_.offsets.size() != count + 1 || bags_.offsets.front() != 0 ||
        !std::ranges::is_sorted(bags_.offsets) || bags_.offsets.back() > std::ssize(bags_.places)) {
      Raise(Invalid("offsets must rise from 0 to at most the number of ids, ", places_.size()));
    }
  }

  void Pool(const Matrix& rows, const Matrix& out) const {
    WithoutGil([&] { cpu::Pool(bags_, rows.data(), rows.shape(1), out.data()); });
  }

  // The values of a row of `gradient` are adjacent.
  void AddGradient(const StridedMatrix& gradient, const Matrix& out) const {
    WithoutGil([&] {
      cpu::AddPoolGradient(bags_, gradient.data(), gradient.stride(0), out.shape(1), out.data());
    });
  }

 private:
  const Vector<int32_t> places_;
  const std::optional<Vector<int64_t>> offsets_;
  const std::optional<Vector<float>> weights_;
  cpu::Bags bags_;
};

}  // namespace

void BindCollections(nb::module_& module) {
  BindLookup(module);
  BindCollectionCalls(module);
  nb::class_<BoundBags>(module, "Bags")
      .def(nb::init<Vector<int32_t>, size_t, std::optional<Vector<int64_t>>,
                    std::optional<Vector<float>>, bool>(),
           nb::arg("places"), nb::arg("count"), nb::arg("offsets").none(),
           nb::arg("weights").none(), nb::arg("mean"))
      .def("pool", &BoundBags::Pool)
      .def("add_gradient", &BoundBags::AddGradient);
}

}  // namespace kvtrain::python
