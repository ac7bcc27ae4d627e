#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <filesystem>
#include <functional>

#include "python/native/bind_key_state.h"
#include "python/native/bindings.h"
#include "python/native/store.h"
#include "python/native/vectors.h"

namespace kvtrain::python {
namespace {

using Shared = std::shared_ptr<Store>;
using Weight = std::optional<double>;

// A method that passes its arguments on as they are.
template <typename... Parameters, typename Method>
auto Forward(Method method) {
  return [method](const Store& store, const Parameters&... arguments) {
    KVStore& kv = store.kv();
    Call([&] { return std::invoke(method, kv, arguments...); });
  };
}

std::unique_ptr<Pending> Start(const Shared& store, const Array& out,
                               absl::FunctionRef<Future(KVStore&, Tensor)> start) {
  KVStore& kv = store->kv();
  return std::make_unique<Pending>(store, out, [&](Tensor tensor) { return start(kv, tensor); });
}

nb::dict StatsOf(const Store& store) {
  KVStore& kv = store.kv();
  const Stats stats = CallForValue([&] { return absl::StatusOr<Stats>(kv.stats()); });
  nb::dict counts;
  counts["bytes_pushed"] = stats.bytes_pushed;
  counts["bytes_pulled"] = stats.bytes_pulled;
  counts["bytes_saved"] = stats.bytes_saved;
  counts["pushes"] = stats.pushes;
  counts["pulls"] = stats.pulls;
  counts["retries"] = stats.retries;
  counts["nonfinite_blocks"] = stats.nonfinite_blocks;
  counts["messages"] = stats.messages;
  return counts;
}

void BindMembership(nb::class_<Store>& store) {
  using Keys = KVStore::Keys;
  store.def(nb::init<const std::string&, Options>())
      .def_prop_ro("forked", &Store::forked)
      .def_prop_ro("seed", &Store::seed)
      .def_prop_ro("rank", [](const Store& self) { return self.kv().rank(); })
      .def_prop_ro("starting_workers",
                   [](const Store& self) { return self.kv().worker_counts().starting; })
      .def_prop_ro("num_workers", [](const Store& self) { return self.kv().num_workers(); })
      .def_prop_ro("restarted", [](const Store& self) { return self.kv().restarted(); })
      .def("set_optimizer", Forward<optim::Optimizer, Keys>(&KVStore::set_optimizer))
      .def("set_learning_rate", Forward<double, Keys>(&KVStore::set_learning_rate))
      .def("set_compression", Forward<Compression, Keys>(&KVStore::set_gradient_compression))
      .def("drop_residuals", Forward<Keys>(&KVStore::drop_residuals))
      .def("barrier", Forward<bool>([](KVStore& kv, bool admits) { return kv.barrier({admits}); }))
      .def("join", Forward<bool>([](KVStore& kv, bool admits) { return kv.join({admits}); }))
      .def("report_progress", [](const Store& self) { self.kv().report_progress(); })
      .def("stats", StatsOf)
      .def("close", Forward<>(&KVStore::close))
      .def("abort",
           Forward<std::string, bool>([](KVStore& kv, const std::string& cause, bool lost) {
             // A launcher starts a job again if it has failed for a loss.
             kv.abort(lost ? absl::UnavailableError(cause) : absl::AbortedError(cause));
             return absl::OkStatus();
           }),
           nb::arg("cause"), nb::arg("lost") = false);
}

nb::list ToList(const KVStore::Gathered& entries) {
  nb::list list;
  for (const std::optional<std::string>& entry : entries) {
    list.append(entry ? nb::object(nb::bytes(entry->data(), entry->size())) : nb::none());
  }
  return list;
}

void BindGathers(nb::class_<Store>& store) {
  store
      .def(
          "all_gather",
          [](const Store& self, const std::string& tag, const nb::bytes& own) {
            const std::string_view bytes(own.c_str(), own.size());
            return ToList(CallForValue([&, &kv = self.kv()] { return kv.all_gather(tag, bytes); }));
          })
      .def("last_gather", [](const Store& self, const std::string& tag) {
        return ToList(CallForValue([&, &kv = self.kv()] { return kv.last_gather(tag); }));
      });
}

struct BoundSave {
  // Raises in a forked child.
  SaveFuture& get() {
    store->kv();
    return future;
  }

  Shared store;
  SaveFuture future;
};

void BindCheckpoints(nb::module_& module, nb::class_<Store>& store) {
  using Path = std::filesystem::path;
  nb::class_<BoundSave>(module, "PendingSave")
      .def("wait",
           [](BoundSave& self) {
             SaveFuture& future = self.get();
             Call([&] { return future.wait(); });
           })
      .def("done", [](BoundSave& self) {
        const SaveFuture& future = self.get();
        return CallForValue([&] { return absl::StatusOr<bool>(future.done()); });
      });
  store
      .def("save",
           Forward<Path, std::string, int, bool>(
               [](KVStore& kv, const Path& folder, const std::string& extra, int keep, bool whole) {
                 return kv.save(folder, {extra, keep, whole});
               }))
      .def("save_async",
           [](const Shared& self, const Path& folder, const std::string& extra, int keep,
              bool whole) {
             return BoundSave{self, CallForValue([&, &kv = self->kv()] {
                                return kv.save_async(folder, {extra, keep, whole});
                              })};
           })
      .def("load",
           [](const Store& self, const Path& folder, bool optimizer_state, bool strict) {
             return CallForValue([&, &kv = self.kv()] {
               return kv.load(folder, {optimizer_state, strict});
             });
           })
      .def("unlock_folder",
           [](const Store& self, const Path& folder) {
             WithoutGil([&, &kv = self.kv()] { kv.unlock_folder(folder); });
           })
      .def("resume", [](const Store& self, const Path& folder) {
        return CallForValue([&, &kv = self.kv()] { return kv.resume(folder); });
      });
}

void BindKeys(nb::class_<Store>& store) {
  store
      .def("init",
           [](const Store& self, const std::string& key, Array& value, bool row_sparse,
              bool reduction, bool replace) {
             KVStore& kv = self.kv();
             Call([&] {
               return kv.init(key, value.Input(), {value.shape(), row_sparse, reduction, replace});
             });
           })
      .def("push_rows",
           [](const Store& self, const std::string& key, const Ids& ids, Array& rows, int priority,
              Weight weight) {
             KVStore& kv = self.kv();
             Call([&] {
               return kv.push(key, RowSparse{SpanOf(ids), rows.Input()}, {priority, weight});
             });
           })
      .def(
          "stage_rows",
          [](const Store& self, const std::string& key, const Ids& ids, Array& rows, int priority) {
            KVStore& kv = self.kv();
            Call([&] { return kv.stage(key, RowSparse{SpanOf(ids), rows.Input()}, priority); });
          })
      .def("pull_rows", [](const Shared& self, const std::string& key, const Ids& ids,
                           const Array& out, int priority) {
        return Start(self, out, [&](KVStore& kv, Tensor tensor) {
          return kv.row_sparse_pull_async(key, SpanOf(ids), tensor, {priority});
        });
      });
}

}  // namespace

void BindStore(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def(nb::init<nb::handle, bool, bool, std::optional<intptr_t>>(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg("stream") = nb::none())
      .def_static("stream_of_gpu", &Array::StreamOfGpu)
      .def_prop_ro("shape", [](const Array& array) { return nb::tuple(nb::cast(array.shape())); })
      .def_prop_ro("dtype", [](const Array& array) {
        constexpr std::array kNames = {"float32", "float64", "float16", "bfloat16"};
        return kNames[static_cast<size_t>(array.dtype())];
      });
  nb::class_<Pending>(module, "Pending")
      .def("wait", &Pending::Wait, nb::arg("blocks") = true)
      .def("done", &Pending::Done)
      .def("checksums", [](Pending& self) { return self.transfer().checksums; });

  nb::class_<Store> store(module, "Store");
  BindMembership(store);
  BindGathers(store);
  BindCheckpoints(module, store);
  BindKeys(store);
  BindKeyState(module, store);
}

}  // namespace kvtrain::python
